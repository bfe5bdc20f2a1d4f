// Disks that are slow, full or odd. The linker sends cuferry's system calls through this file.

#include <cuferry/detail/disk/atomic_replace.hpp>
#include <cuferry/detail/disk/mounts.hpp>

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <list>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>

#include "file_testing.hpp"
#include "fixtures.hpp"
#include "model/model.hpp"

namespace {

/// A fixture that decides how the disk behaves while it lives.
struct odd_disk {
  odd_disk() { current = this; }
  odd_disk(const odd_disk&) = delete;
  odd_disk& operator=(const odd_disk&) = delete;
  ~odd_disk() { current = nullptr; }

  /// Returns false, with `errno` set, if the call is to fail. It may shorten the call.
  bool admits(int file, std::size_t& bytes) {
    ++waiting;
    const std::shared_lock running(stall);
    --waiting;
    const int turn = ++calls;
    const bool direct = (::fcntl(file, F_GETFL) & O_DIRECT) != 0;
    direct_calls += direct ? 1 : 0;
    errno = 0;
    if (turn >= first_failure) errno = failure;
    if (direct && refuses_direct) errno = EINVAL;
    if (stutters && turn % 3 == 0) errno = EINTR;
    if (stutters) bytes = std::min(bytes, turn % 5 == 0 ? 30'001 : 64_KiB);
    return errno == 0;
  }

  [[nodiscard]] bool takes_direct_io() const {
    return ::fcntl(opened(path, O_RDONLY).get(), F_SETFL, O_DIRECT) == 0;
  }

  void note(const std::string& step) {
    const std::scoped_lock lock(mutex);
    steps += step + " ";
  }

  static inline std::atomic<odd_disk*> current{nullptr};

  bool stutters = false;
  bool refuses_direct = false;
  bool has_unnamed_files = true;
  bool fails_to_sync = false;
  bool has_local_locks = false;  ///< Like a 9P mount, whose locks other hosts don't see.
  int signal_before_rename = 0;
  int first_failure = INT32_MAX;
  int failure = ENOSPC;

  std::shared_mutex stall;  ///< Hold it to stop the disk.
  std::atomic<int> waiting{0};
  std::atomic<int> calls{0};
  std::atomic<int> direct_calls{0};
  std::mutex mutex;
  std::string steps;

  const scratch_directory directory;
  const std::filesystem::path path = directory / "file";
};

/// A save that has made its new file, and has not committed it yet.
struct unfinished_save {
  explicit unfinished_save(const std::filesystem::path& path)
      : place(label, path), file(label, place.create(), O_WRONLY) {}

  const cuferry::detail::file_label label{"write_file", "the file"};
  cuferry::detail::replacement place;
  cuferry::detail::open_file file;
};

/// Starts a process that begins `count` saves, and gets `signal` as it is about to rename the last
/// one's file. It has abandoned all the others but the last `kept` by then. Returns once it has
/// died or stopped.
pid_t interrupt_a_save(odd_disk& disk, int signal, std::size_t count = 1, std::size_t kept = 1) {
  const pid_t child = ::fork();
  if (child == 0) {
    try {
      disk.signal_before_rename = signal;
      std::list<unfinished_save> saves;
      while (saves.size() < count) saves.emplace_back(disk.path);
      while (saves.size() > kept) saves.pop_front();
      saves.back().place.commit(saves.back().file, false);
    } catch (...) {
      ::_exit(1);
    }
    ::_exit(0);
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, WUNTRACED) == child);
  REQUIRE_FALSE(WIFEXITED(status));
  return child;
}

}  // namespace

// NOLINTBEGIN(*-identifier*, misc-use-internal-linkage)
extern "C" {

ssize_t __real_pread(int, void*, std::size_t, off_t);
ssize_t __real_pwrite(int, const void*, std::size_t, off_t);
int __real_fsync(int);
int __real_openat(int, const char*, int, ...);
int __real_renameat(int, const char*, int, const char*);
int __real_fstatfs(int, struct statfs*);

ssize_t __wrap_pread(int file, void* data, std::size_t bytes, off_t offset) {
  odd_disk* const disk = odd_disk::current;
  return disk == nullptr || disk->admits(file, bytes) ? __real_pread(file, data, bytes, offset)
                                                      : -1;
}

ssize_t __wrap_pwrite(int file, const void* data, std::size_t bytes, off_t offset) {
  odd_disk* const disk = odd_disk::current;
  return disk == nullptr || disk->admits(file, bytes) ? __real_pwrite(file, data, bytes, offset)
                                                      : -1;
}

int __wrap_fsync(int file) {
  odd_disk* const disk = odd_disk::current;
  if (disk == nullptr) return __real_fsync(file);
  struct stat status{};
  ::fstat(file, &status);
  disk->note(S_ISDIR(status.st_mode) ? "sync-directory" : "sync-file");
  errno = EIO;
  return disk->fails_to_sync ? -1 : 0;
}

int __wrap_openat(int directory, const char* path, int flags, mode_t mode) {
  const odd_disk* const disk = odd_disk::current;
  errno = EOPNOTSUPP;
  if (disk != nullptr && !disk->has_unnamed_files && (flags & O_TMPFILE) == O_TMPFILE) return -1;
  return __real_openat(directory, path, flags, mode);
}

int __wrap_renameat(int from, const char* old_name, int to, const char* new_name) {
  if (odd_disk* const disk = odd_disk::current) {
    disk->note("rename");
    if (disk->signal_before_rename != 0) ::kill(::getpid(), disk->signal_before_rename);
  }
  return __real_renameat(from, old_name, to, new_name);
}

int __wrap_fstatfs(int file, struct statfs* found) {
  const int status = __real_fstatfs(file, found);
  if (const odd_disk* const disk = odd_disk::current) {
    found->f_type = disk->has_local_locks ? V9FS_MAGIC : TMPFS_MAGIC;
  }
  return status;
}
}
// NOLINTEND(*-identifier*, misc-use-internal-linkage)

TEST_CASE_METHOD(odd_disk, "short, interrupted and refused direct calls are continued") {
  stutters = GENERATE(true, false);
  refuses_direct = !stutters;
  const buffer device = device_pattern(1, 8_MiB + 777);
  write_as(GENERATE(form::blocking, form::async), path, device);
  evict(path);
  const guarded_buffer back(memory::device, device.size());
  const opened file(path, O_RDONLY);
  ::fcntl(file.get(), F_SETFL, O_DIRECT);
  cuferry::read_file(file.get(), back.data(), back.size());
  CHECK(back.holds(1));
  if (stutters) CHECK(calls > 300);
  // How many reads go direct depends on how far the kernel has read ahead.
  if (takes_direct_io()) CHECK(direct_calls > 0);
}

TEST_CASE_METHOD(odd_disk,
                 "a save syncs the file, renames it and syncs the directory, if asked to") {
  const bool sync = GENERATE(true, false);
  has_unnamed_files = GENERATE(true, false);
  write_as(GENERATE(form::blocking, form::async), path, device_pattern(1, 1000), {}, {sync});
  const std::string once_named = has_unnamed_files ? "sync-file " : "";
  CHECK(steps == (sync ? "sync-file " + once_named + "rename sync-directory " : "rename "));
  CHECK((file_contents(path) == pattern(1, 1000)));
  CHECK(directory.file_count() == 1);
}

TEST_CASE_METHOD(odd_disk, "a load bypasses the page cache only if the file has no room there") {
  const buffer device(memory::device, 9_MiB);
  put_file(path, pattern(1, device.size()));
  const opened file(path, O_RDONLY);
  const bool by_path = GENERATE(true, false);
  const auto direct_calls_of_load = [&](bool is_cached, bool direct_io = true) {
    cuferry::file_options options;
    options.direct_io = direct_io;
    if (!is_cached) evict(path);
    put_pattern(device.data(), device.size(), 2);
    cuferry::read_file(by_path ? cuferry::file_ref(path) : cuferry::file_ref(file.get()),
                       device.data(), device.size(), 0, {}, options);
    CHECK(holds_pattern(contents(device), 1));
    return direct_calls.exchange(0);
  };
  CHECK(direct_calls_of_load(false) == 0);

  fs::resize_file(path, 2048_GiB);
  CHECK(direct_calls_of_load(true) == 0);
  CHECK(direct_calls_of_load(false, false) == 0);
  if (takes_direct_io()) CHECK(direct_calls_of_load(false) > 0);
}

TEST_CASE_METHOD(odd_disk, "a large save bypasses the page cache, unless that is turned off") {
  const buffer device = device_pattern(1, 9_MiB);
  cuferry::file_options cached;
  cached.direct_io = false;
  write_as(form::blocking, path, device, {}, cached);
  CHECK(direct_calls == 0);

  if (!takes_direct_io()) return;
  write_as(form::blocking, path, device);
  CHECK(direct_calls.exchange(0) > 0);
  cuferry::read_file(path, device.data(), device.size());
  CHECK(holds_pattern(contents(device), 1));
}

TEST_CASE_METHOD(odd_disk, "a save that fails leaves the old file and nothing else") {
  const auto call = GENERATE(form::blocking, form::async);
  has_unnamed_files = GENERATE(true, false);
  first_failure = GENERATE(1, 7, INT32_MAX);
  fails_to_sync = first_failure == INT32_MAX;
  put_file(path, pattern(2, 1000));
  const buffer device = device_pattern(1, 3_MiB);
  cuferry::config settings;
  settings.workers = 2;
  settings.file_buffer_bytes = 1_MiB;
  const cuferry::engine engine(settings);
  const auto how = cuferry::policy().with(engine);

  const cuferry::error thrown = error_from([&] { write_as(call, path, device, how); });
  CHECK(thrown.code() == (fails_to_sync ? std::errc::io_error : std::errc::no_space_on_device));
  CHECK_THAT(thrown.what(), ContainsSubstring(path.string()));
  CHECK((file_contents(path) == pattern(2, 1000)));
  CHECK(directory.file_count() == 1);
  CHECK_NOTHROW(engine.check());

  first_failure = INT32_MAX;
  fails_to_sync = false;
  write_as(call, path, device, how);
  CHECK((file_contents(path) == pattern(1, device.size())));
}

TEST_CASE_METHOD(odd_disk,
                 "a failed checkpoint that nobody waited for goes to on_error and check") {
  first_failure = 1;
  int reports = 0;
  cuferry::config settings;
  settings.on_error = [&](const cuferry::error&) { ++reports; };
  const cuferry::engine engine(settings);
  const buffer device(memory::device, 100);
  cuferry::write_file_async(path, device.data(), 100, cuferry::policy().with(engine)).detach();
  CHECK(reports == 1);
  CHECK(error_from([&] { engine.check(); }).code() == std::errc::no_space_on_device);
}

TEST_CASE_METHOD(odd_disk, "the next save to a path removes what a killed one left") {
  has_unnamed_files = GENERATE(true, false);
  has_local_locks = GENERATE(true, false);
  put_file(path, pattern(2, 1000));
  for (int kills = 0; kills < 3; ++kills) {
    interrupt_a_save(*this, SIGKILL);
    CHECK(directory.file_count() == 2);
  }
  CHECK((file_contents(path) == pattern(2, 1000)));
  write_as(GENERATE(form::blocking, form::async), path, device_pattern(1, 1000));
  CHECK(directory.file_count() == 1);
}

TEST_CASE_METHOD(odd_disk, "leftovers are found however many saves were under way") {
  has_unnamed_files = false;
  const std::size_t kept = GENERATE(1U, 70U);
  interrupt_a_save(*this, SIGKILL, 70, kept);
  CHECK(directory.file_count() >= kept);
  cuferry::write_file(path, "new", 3);
  CHECK(directory.file_count() == 1);
}

TEST_CASE_METHOD(odd_disk, "a save leaves the file of another process's live save alone") {
  has_unnamed_files = GENERATE(true, false);
  const pid_t other = interrupt_a_save(*this, SIGSTOP);
  CHECK_NOTHROW(cuferry::write_file(path, "new", 3));
  CHECK(directory.file_count() == 2);
  ::kill(other, SIGCONT);
  int status = -1;
  ::waitpid(other, &status, 0);
  CHECK(status == 0);
  CHECK(file_contents(path).empty());
  CHECK(directory.file_count() == 1);
}

TEST_CASE_METHOD(odd_disk, "saves that can't see each other's locks leave each other's files") {
  has_unnamed_files = false;
  has_local_locks = GENERATE(true, false);
  // A file that nobody has locked is what a live save on such a host looks like.
  interrupt_a_save(*this, SIGKILL);
  has_local_locks = !has_local_locks;
  cuferry::write_file(path, "new", 3);
  CHECK(directory.file_count() == 2);
}

TEST_CASE_METHOD(odd_disk, "many saves to one path at once all succeed, and leave nothing else") {
  has_unnamed_files = GENERATE(true, false);
  CHECK(all_threads(12, [&](std::size_t) {
    for (int i = 0; i < 100; ++i) {
      unfinished_save save(path);
      save.place.commit(save.file, false);
    }
    return true;
  }));
  cuferry::write_file(path, "new", 3);
  CHECK(directory.file_count() == 1);
}

TEST_CASE_METHOD(odd_disk, "a save whose file was removed never renames another save's") {
  has_unnamed_files = false;
  auto robbed = std::make_unique<unfinished_save>(path);
  fs::remove(*fs::directory_iterator(directory.path()));
  unfinished_save next(path);
  CHECK_THROWS_WITH(robbed->place.commit(robbed->file, false), ContainsSubstring("temporary file"));
  robbed.reset();
  CHECK_FALSE(fs::exists(path));
  CHECK_NOTHROW(next.place.commit(next.file, false));
}

TEST_CASE("the options that keep a network file system's locks on one host are seen") {
  const scratch_directory root;
  fs::create_directories(root / "proc/self");
  std::ofstream(root / "proc/self/mountinfo")
      << "31 1 0:50 / /a rw shared:1 - nfs4 server:/a rw,vers=4.2,local_lock=none\n"
         "3 1 0:51 / /b rw - nfs server:/b rw,nolock,local_lock=all,vers=3\n"
         "32 1 0:52 / /c rw - lustre server:/c rw,localflock,lazystatfs\n";
  using cuferry::detail::has_mount_option;
  CHECK(has_mount_option(31, "local_lock=none", root.path()));
  CHECK_FALSE(has_mount_option(3, "local_lock=none", root.path()));
  CHECK_FALSE(has_mount_option(32, "flock", root.path()));
}

TEST_CASE_METHOD(odd_disk, "a load fails if the save that it follows does") {
  put_file(path, pattern(2, 1000));
  const opened descriptor(path, O_WRONLY);
  const auto file = GENERATE(true, false) ? cuferry::file_ref(path) : descriptor.get();
  const buffer device = device_pattern(1, 1000);
  std::vector<std::byte> back(1000);
  const auto load = [&] { cuferry::read_file(path, back.data(), back.size(), 0, stream()); };
  first_failure = 1;
  const held_stream slow(30ms);
  auto saving = cuferry::write_file_async(file, device.data(), device.size(), slow);
  check_fails(std::errc::operation_canceled, path, load);
  // The save has ended by now, but nobody has been told why.
  check_fails(std::errc::operation_canceled, path, load);
  CHECK(error_from([&] { saving.wait(); }).code() == std::errc::no_space_on_device);
  first_failure = INT32_MAX;
  load();
  CHECK(holds_pattern(back, 2));
}

TEST_CASE_METHOD(odd_disk, "a load succeeds if a failed save was followed by a good one") {
  const buffer device = device_pattern(1, 1000);
  first_failure = 1;
  const held_stream slow(50ms);
  auto failing = cuferry::write_file_async(path, device.data(), device.size(), slow);
  // This one writes nothing, so the full disk doesn't stop it.
  const auto emptying = cuferry::write_file_async(path, nullptr, 0, stream());
  CHECK_NOTHROW(cuferry::read_file(path, nullptr, 0, 0, stream()));
  CHECK_THROWS_AS(failing.wait(), cuferry::error);
}

TEST_CASE_METHOD(odd_disk, "a read error is named") {
  put_file(path, pattern(1, 3_MiB));
  first_failure = 5;
  failure = EIO;
  const buffer device(memory::device, 3_MiB);
  const cuferry::error thrown = error_from([&] { cuferry::read_file(path, device.data(), 3_MiB); });
  CHECK(thrown.code() == std::errc::io_error);
  CHECK_THAT(thrown.what(), ContainsSubstring("reading '" + path.string()));
}

TEST_CASE_METHOD(odd_disk, "a stalled disk holds up no stream and no other transfer") {
  enum class work { read, write, checkpoint };
  const work kind = GENERATE(work::read, work::write, work::checkpoint);
  put_file(path, pattern(1, 6_MiB));
  const buffer device = device_pattern(1, 6_MiB);
  const buffer other = device_pattern(2, 2_MiB);
  std::vector<std::byte> back(other.size());
  cuferry::config settings;
  settings.workers = 1;
  settings.file_buffer_bytes = 2_MiB;
  const cuferry::engine engine(settings);
  const stream own;
  const auto how = cuferry::on(own).with(engine);

  std::unique_lock stalled(stall);
  auto caller = std::async(std::launch::async, [&] {
    if (kind == work::read) {
      cuferry::read_file(path, device.data(), device.size(), 0, how);
    } else {
      write_as(kind == work::write ? form::blocking : form::async, path, device, how);
    }
  });
  while (waiting == 0) std::this_thread::sleep_for(1ms);
  CHECK(caller.wait_for(50ms) == std::future_status::timeout);
  // The checkpoint has copied as much as its budget, and no more.
  if (kind == work::checkpoint)
    CHECK(engine.stats().staged_bytes + engine.stats().direct_bytes == 2_MiB);
  cuferry::copy_async(other, back, how).detach();
  cuda_try(cudaDeviceSynchronize());
  CHECK(holds_pattern(back, 2));
  stalled.unlock();
  caller.get();
  CHECK((file_contents(path) == pattern(1, 6_MiB)));
}

TEST_CASE("whichever CUDA call fails, a file call is right or throws, and the old file is whole") {
  const scratch_directory directory;
  const auto path = directory / "file";
  const int kind = GENERATE(0, 1, 2);
  const buffer device(memory::device, 600_KiB);
  const stream own;
  const auto how = cuferry::on(own).with(test_engine(1_MiB, 2));
  int nth = 0;
  do {
    CAPTURE(kind, ++nth);
    put_file(path, pattern(2, device.size()));
    put_pattern(device.data(), device.size(), 1);
    model::fail_call(nth);
    try {
      if (kind == 2) cuferry::read_file(path, device.data(), device.size(), 0, how);
      if (kind != 2) write_as(kind == 0 ? form::blocking : form::async, path, device, how, {false});
      if (model::failed_call().empty()) model::fail_call(0);
      CHECK((file_contents(path) == contents(device)));
    } catch (const cuferry::error& thrown) {
      CHECK(thrown.code() == cuda_code(cudaErrorUnknown));
      CHECK(holds_pattern(file_contents(path), 2));
    }
    CHECK(directory.file_count() == 1);
  } while (!model::failed_call().empty());
  CHECK(nth > 10);
}

TEST_CASE_METHOD(faulting_device, "after a GPU fault a checkpoint fails, and leaves the old file") {
  const scratch_directory directory;
  put_file(directory / "file", pattern(2, 1000));
  const buffer device(memory::device, 3_MiB);
  const held_stream held;
  auto saving = cuferry::write_file_async(directory / "file", device.data(), device.size(), held);
  model::raise_fault();
  CHECK(error_from([&] { saving.wait(); }).code() == cuda_code(cudaErrorIllegalAddress));
  CHECK((file_contents(directory / "file") == pattern(2, 1000)));
}

TEST_CASE_METHOD(changed_machine, "files work where pinning is refused or streams can't be gated") {
  const bool gates = GENERATE(true, false);
  model::settings().wait_values = gates;
  if (gates) model::settings().pin_limit = model::registered_bytes();
  const scratch_directory directory;
  const auto engine = test_engine();
  const auto how = cuferry::policy().with(engine);
  const buffer device = device_pattern(1, 3_MiB);
  const guarded_buffer back(memory::device, device.size());
  write_as(GENERATE(form::blocking, form::async), directory / "file", device, how);
  cuferry::read_file(directory / "file", back.data(), back.size(), 0, how);
  CHECK(back.holds(1));
  if (gates) CHECK(engine.stats().last_fallback == cuferry::fallback::pinning_refused);
}
