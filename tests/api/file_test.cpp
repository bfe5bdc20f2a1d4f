#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <random>

#include "testing.hpp"

namespace {

namespace fs = std::filesystem;

template <class Entries>
void write_as(form call, const cuferry::file_ref& file, const Entries& entries,
              const cuferry::policy& how = {}, const cuferry::file_options& options = {}) {
  if (call == form::blocking) {
    cuferry::write_file(file, entries, how, options);
  } else {
    cuferry::write_file_async(file, entries, how, options).wait();
  }
}

void write_as(form call, const cuferry::file_ref& file, const buffer& whole) {
  write_as(call, file, std::array{cuferry::file_entry{whole.data(), 0, whole.size()}});
}

template <class Action>
void check_fails(std::errc cause, const fs::path& file, const Action& action) {
  const cuferry::error thrown = error_from(action);
  CHECK(thrown.code() == cause);
  CHECK_THAT(thrown.what(), ContainsSubstring(file.string()) &&
                                ContainsSubstring(std::make_error_code(cause).message()));
}

/// Takes root's privileges over files from this thread.
struct as_ordinary_user {
  as_ordinary_user() { ::setfsuid(::geteuid() == 0 ? 65534 : ::geteuid()); }
  as_ordinary_user(const as_ordinary_user&) = delete;
  as_ordinary_user& operator=(const as_ordinary_user&) = delete;
  ~as_ordinary_user() { ::setfsuid(::geteuid()); }
};

}  // namespace

TEST_CASE("a file holds the bytes, at any size, alignment and kind of memory") {
  const scratch_directory directory;
  const fs::path file = directory / "caf\xc3\xa9 au lait.bin";
  const auto how = cuferry::policy().with(test_engine(8_MiB));
  std::uint64_t key = 0;
  for (const memory kind : {memory::device, memory::pageable, memory::managed}) {
    for (const std::size_t bytes : {0_KiB, 1_KiB - 1, 300_KiB + 1, 9_MiB + 4095}) {
      CAPTURE(kind, bytes, ++key);
      const guarded_buffer src(kind, bytes, 3);
      put_pattern(src.data(), bytes, key);
      cuferry::write_file(file, src.data(), bytes, how, {key % 3 != 0});
      if (key % 8 != 0) evict(file);
      const guarded_buffer dst(kind, bytes, 5);
      cuferry::read_file(file.string(), dst.data(), bytes, 0, how);
      CHECK(dst.holds(key));
      CHECK((file_contents(file) == pattern(key, bytes)));
    }
  }
  CHECK(directory.file_count() == 1);
}

TEST_CASE("entries of every kind go to their offsets in any order, and the gaps are left alone") {
  const auto call = GENERATE(form::blocking, form::async);
  const int flags = GENERATE(-1, O_RDWR, O_RDWR | O_DIRECT);
  CAPTURE(call, flags);
  const scratch_directory directory;
  const fs::path path = directory / "model";
  constexpr std::size_t arena = 12_MiB;
  std::vector<mirror> sources;
  std::vector<mirror> targets;
  for (const memory kind : {memory::device, memory::pageable, memory::pinned}) {
    sources.emplace_back(kind, arena, sources.size());
    targets.emplace_back(kind, arena, 10 + targets.size());
  }
  put_file(path, pattern(20, arena + 1_MiB));
  const opened descriptor(path, O_RDWR);
  if (flags >= 0 && ::fcntl(descriptor.get(), F_SETFL, flags) != 0) return;
  const cuferry::file_ref file = flags < 0 ? cuferry::file_ref(path) : descriptor.get();
  auto expected = flags < 0 ? std::vector<std::byte>(arena) : pattern(20, arena + 1_MiB);

  std::mt19937_64 random(Catch::getSeed());
  std::vector<cuferry::const_file_entry> written{{nullptr, 1_GiB, 0}};
  std::vector<cuferry::file_entry> read{{nullptr, 1_GiB, 0}};
  std::size_t end = 0;
  for (std::size_t i = 0;; ++i) {
    const std::size_t offset = end + (i % 50 == 49 ? 70_KiB : random() % 2 * (random() % 50));
    const std::size_t bytes = 1 + random() % (i % 20 == 0 ? 1_MiB : 5_KiB);
    if (offset + bytes > arena) break;
    const mirror& src = sources[random() % 3];
    mirror& dst = targets[random() % 3];
    written.push_back({src.at(offset), offset, bytes});
    read.push_back({dst.at(offset), offset, bytes});
    std::memcpy(&expected[offset], &src.expected[offset], bytes);
    dst.expect(offset, src, offset, bytes);
    end = offset + bytes;
  }
  if (flags < 0) expected.resize(end);
  std::shuffle(written.begin(), written.end(), random);
  std::shuffle(read.begin(), read.end(), random);

  const auto how = cuferry::policy().with(test_engine(4_MiB));
  // So that the slots start out with other bytes.
  CHECK(round_trips(form::async, 4_MiB, how));
  write_as(call, file, written, how);
  evict(path);
  cuferry::read_file(file, read, how);
  for (const mirror& target : targets) CHECK(target.first_wrong() == -1);
  CHECK((file_contents(path) == expected));
  CHECK(::lseek(descriptor.get(), 0, SEEK_CUR) == 0);
}

TEST_CASE("a read starts at any offset, and entries may share bytes of the file") {
  const scratch_directory directory;
  const mirror saved(memory::pageable, 10_MiB, 1);
  put_file(directory / "tied", saved.expected);
  if (GENERATE(true, false)) evict(directory / "tied");
  mirror device(memory::device, 12_MiB, 2);
  cuferry::read_file(directory / "tied", device.at(1), 9_MiB, 1_MiB - 3);
  device.expect(1, saved, 1_MiB - 3, 9_MiB);
  cuferry::read_file(directory / "tied",
                     {{device.at(10_MiB), 5, 1_MiB}, {device.at(11_MiB), 9, 77}});
  device.expect(10_MiB, saved, 5, 1_MiB);
  device.expect(11_MiB, saved, 9, 77);
  CHECK(device.first_wrong() == -1);
}

TEST_CASE("tensors go up from a read-only mapping of their file, cached or not") {
  const scratch_directory directory;
  const mirror saved(memory::pageable, 8_MiB, 8);
  put_file(directory / "weights", saved.expected);
  if (GENERATE(true, false)) evict(directory / "weights");
  const opened file(directory / "weights", O_RDONLY);
  auto* const mapped =
      static_cast<std::byte*>(::mmap(nullptr, 8_MiB, PROT_READ, MAP_SHARED, file.get(), 0));
  mirror device(memory::device, 8_MiB, 2);
  std::vector<cuferry::segment> tensors;
  for (std::size_t at = 2, bytes = 4_KiB; at + bytes < 8_MiB; at += bytes + 6, bytes += bytes / 2) {
    tensors.push_back({device.at(at - 2), mapped + at, bytes});
    device.expect(at - 2, saved, at, bytes);
  }
  cuferry::memcpy_batch(tensors, cuferry::policy().with(test_engine()));
  ::munmap(mapped, 8_MiB);
  CHECK(device.first_wrong() == -1);
}

TEST_CASE("file calls follow earlier work on their stream, for host entries too") {
  const scratch_directory directory;
  const buffer device(memory::device, 1_MiB);
  const auto later = pattern(2, device.size());
  std::vector<std::byte> host(device.size());
  const stream own;
  const hold delay(own.get(), 10ms);
  cuferry::copy_async(later, device, own).detach();
  cuferry::copy_async(device, host, own).detach();
  write_as(GENERATE(form::blocking, form::async), directory / "both",
           std::array{cuferry::file_entry{host.data(), 0, 1_MiB},
                      cuferry::file_entry{device.data(), 1_MiB, 1_MiB}},
           own);
  const auto saved = file_contents(directory / "both");
  CHECK(holds_pattern(saved.data(), 1_MiB, 2));
  CHECK(holds_pattern(saved.data() + 1_MiB, 1_MiB, 2));

  const hold second_delay(own.get(), 10ms);
  cuda_try(cudaMemsetAsync(device.data(), 0, device.size(), own.get()));
  cuferry::read_file(directory / "both", device.data(), device.size(), 0, own);
  cuda_try(cudaStreamSynchronize(own.get()));
  CHECK(holds_pattern(contents(device), 2));
}

TEST_CASE("a save keeps the old file's permissions, and symbolic links to it") {
  const auto call = GENERATE(form::blocking, form::async);
  const scratch_directory directory;
  const buffer device = device_pattern(1, 5000);
  fs::create_directory(directory / "inner");
  const fs::path target = directory / "inner" / std::string(255, 'x');
  fs::create_symlink(target.filename(), directory / "inner" / "near");
  fs::create_symlink("inner/near", directory / "far");

  const mode_t mask = ::umask(027);
  write_as(call, directory / "far", device);
  ::umask(mask);
  CHECK(fs::status(target).permissions() == static_cast<fs::perms>(0640));

  put_file(target, pattern(2, 9000));
  fs::permissions(target, static_cast<fs::perms>(0604));
  const bool given_away = ::chown(target.c_str(), 1234, 4321) == 0;
  write_as(call, directory / "far", device);
  CHECK(fs::is_symlink(directory / "far"));
  CHECK(fs::is_symlink(directory / "inner" / "near"));
  CHECK((file_contents(target) == pattern(1, 5000)));
  struct stat status{};
  ::stat(target.c_str(), &status);
  CHECK((status.st_mode & ALLPERMS) == 0604);
  CHECK((!given_away || (status.st_uid == 1234 && status.st_gid == 4321)));
}

TEST_CASE("a save keeps the old file's access control list") {
  const scratch_directory directory;
  const fs::path file = directory / "shared";
  put_file(file, {});
  // Version 2; then the owner may write, user 1234 and the mask may read, and the rest nothing.
  const std::array<std::uint32_t, 11> list{2,   0x60001, ~0U, 0x40002, 1234, 0x4,
                                           ~0U, 0x40010, ~0U, 0x20,    ~0U};
  constexpr const char* name = "system.posix_acl_access";
  if (::setxattr(file.c_str(), name, list.data(), sizeof list, 0) != 0) return;
  cuferry::write_file(file, "new", 3);
  std::array<std::uint32_t, 11> kept{};
  ::getxattr(file.c_str(), name, kept.data(), sizeof kept);
  CHECK(kept == list);
}

TEST_CASE("progress rises to the total on the caller's thread, and throwing from it cancels") {
  const scratch_directory directory;
  const fs::path file = directory / "model";
  const buffer device = device_pattern(1, 6_MiB);
  std::vector<std::uint64_t> seen;
  cuferry::file_options options;
  options.progress = [&, caller = std::this_thread::get_id()](std::uint64_t done,
                                                              std::uint64_t total) {
    CHECK(std::this_thread::get_id() == caller);
    CHECK(total == device.size());
    seen.push_back(done);
  };
  for (const bool writes : {true, false}) {
    seen.clear();
    if (writes) cuferry::write_file(file, device.data(), device.size(), {}, options);
    if (!writes) cuferry::read_file(file, device.data(), device.size(), 0, {}, options);
    REQUIRE(seen.size() > 4);
    CHECK(std::is_sorted(seen.begin(), seen.end()));
    CHECK(seen.back() == device.size());
  }

  put_pattern(device.data(), device.size(), 2);
  options.progress = [](std::uint64_t done, std::uint64_t total) {
    if (done == total) throw std::logic_error("cancelled");
  };
  CHECK_THROWS_AS(cuferry::write_file(file, device.data(), device.size(), {}, options),
                  std::logic_error);
  CHECK((file_contents(file) == pattern(1, device.size())));
  CHECK(directory.file_count() == 1);
}

TEST_CASE("a missing file, a directory and a short file are named, and no byte moves") {
  const auto call = GENERATE(form::blocking, form::async);
  const scratch_directory directory;
  const mirror device(memory::device, 1_MiB, 1);
  const auto read = [&](const fs::path& file, std::uint64_t offset = 0) {
    return [&, file, offset] { cuferry::read_file(file, device.at(0), 1_MiB, offset); };
  };
  const auto write = [&](const fs::path& file) {
    return [&, file] { write_as(call, file, device.actual); };
  };
  const fs::path missing = directory / "no such" / "file";
  const fs::path file = directory / "short";
  const fs::path loop = directory / "loop";
  put_file(file, pattern(2, 1_MiB));
  fs::create_symlink(loop, loop);
  check_fails(std::errc::no_such_file_or_directory, missing, read(missing));
  check_fails(std::errc::no_such_file_or_directory, missing, write(missing));
  check_fails(std::errc::no_such_file_or_directory, "", write(""));
  check_fails(std::errc::is_a_directory, directory.path(), read(directory.path()));
  check_fails(std::errc::is_a_directory, directory.path(), write(directory.path()));
  check_fails(std::errc::is_a_directory, directory / "new/", write(directory / "new/"));
  check_fails(std::errc::too_many_symbolic_link_levels, loop, write(loop));
  check_fails(std::errc::no_message_available, file, read(file, 1));
  CHECK_THROWS_WITH(read(file, 1)(), ContainsSubstring("1048577") && ContainsSubstring("1048576"));
  CHECK(device.first_wrong() == -1);
  CHECK(directory.file_count() == 2);
}

TEST_CASE("a file that shrinks while it is read is an error, not a signal") {
  const scratch_directory directory;
  const fs::path file = directory / "shrinking";
  put_file(file, pattern(1, 12_MiB));
  if (GENERATE(true, false)) evict(file);
  const buffer device(memory::device, 12_MiB);
  const auto how = cuferry::policy().with(test_engine(2_MiB));
  cuferry::file_options options;
  options.progress = [&](std::uint64_t, std::uint64_t) { fs::resize_file(file, 6_MiB + 1); };
  check_fails(std::errc::no_message_available, file,
              [&] { cuferry::read_file(file, device.data(), device.size(), 0, how, options); });
  CHECK(round_trips(form::async, 1_MiB, how));
}

TEST_CASE("without permission nothing is read, replaced or created") {
  const auto call = GENERATE(form::blocking, form::async);
  const buffer device = device_pattern(1, 1000);
  write_as(call, scratch_directory() / "warms the engine", device);
  const as_ordinary_user user;
  const scratch_directory directory;
  const fs::path file = directory / "protected";
  put_file(file, pattern(2, 1000));
  fs::permissions(file, fs::perms::none);
  check_fails(std::errc::permission_denied, file,
              [&] { cuferry::read_file(file, device.data(), 1000); });
  fs::permissions(file, fs::perms::owner_read);
  check_fails(std::errc::permission_denied, file, [&] { write_as(call, file, device); });
  fs::permissions(directory.path(), fs::perms::owner_read | fs::perms::owner_exec);
  check_fails(std::errc::permission_denied, directory / "new",
              [&] { write_as(call, directory / "new", device); });
  CHECK((file_contents(file) == pattern(2, 1000)));
  CHECK(directory.file_count() == 1);
}

TEST_CASE("a file-size limit is an error, not a signal, and a file may reach it") {
  const auto call = GENERATE(form::blocking, form::async);
  const scratch_directory directory;
  const fs::path file = directory / "limited";
  const buffer device = device_pattern(1, 9_MiB + 2);
  const buffer smaller = device_pattern(2, 9_MiB + 1);
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit lowered{smaller.size(), usual.rlim_max};
  ::setrlimit(RLIMIT_FSIZE, &lowered);
  CHECK_NOTHROW(write_as(call, file, smaller));
  check_fails(std::errc::file_too_large, file, [&] { write_as(call, file, device); });
  ::setrlimit(RLIMIT_FSIZE, &usual);
  CHECK((file_contents(file) == pattern(2, smaller.size())));
  CHECK(directory.file_count() == 1);
}

TEST_CASE("a path to something other than a file is never replaced") {
  const auto call = GENERATE(form::blocking, form::async);
  const scratch_directory directory;
  const fs::path pipe = directory / "pipe";
  const buffer device = device_pattern(1, 1000);
  REQUIRE(::mkfifo(pipe.c_str(), 0600) == 0);
  check_fails(std::errc::invalid_seek, pipe,
              [&] { cuferry::read_file(pipe, device.data(), 1000); });
  check_fails(std::errc::no_such_device_or_address, pipe, [&] { write_as(call, pipe, device); });
  CHECK(fs::is_fifo(pipe));
}

TEST_CASE("bad entries and descriptors are rejected before anything is written") {
  const auto call = GENERATE(form::blocking, form::async);
  const scratch_directory directory;
  const fs::path file = directory / "kept";
  put_file(file, pattern(1, 100));
  const buffer device(memory::device, 4_KiB);
  const auto rejects = [&](const cuferry::file_ref& where, cuferry::file_entry second,
                           const char* cause) {
    const std::array entries{cuferry::file_entry{device.data(), 0, 10}, second};
    CHECK_THROWS_WITH(write_as(call, where, entries), ContainsSubstring(cause));
  };
  rejects(file, {nullptr, 10, 5}, "entry 1 is null");
  rejects(file, {device.data(), 9, 5}, "offsets 0 and 9 overlap");
  rejects(file, {device.data(), UINT64_MAX - 2, 5}, "past the largest possible file");
  rejects(file, {device.data(), 10, 64_MiB}, "its allocation ends after");
  rejects(file.string() + std::string(1, '\0') + "x", {}, "null byte");
  rejects(opened(file, O_WRONLY | O_APPEND).get(), {}, "O_APPEND");
  rejects(opened(file, O_RDONLY).get(), {}, "kept");
  rejects(-1, {}, "descriptor -1");
  const stream own;
  const graph captured(own.get(), [&] {
    CHECK_THROWS_AS(write_as(call, file, std::array{cuferry::file_entry{device.data(), 0, 9}}, own),
                    cuferry::error);
  });
  CHECK((file_contents(file) == pattern(1, 100)));
  CHECK(directory.file_count() == 1);
}

TEST_CASE("a save is never written in place, however it races with other saves") {
  const scratch_directory directory;
  const fs::path file = directory / "contended";
  const auto whole = pattern(1, 200);
  const auto other = pattern(2, 100);
  put_file(file, whole);
  std::atomic<bool> over{false};
  auto renaming = std::async(std::launch::async, [&] {
    while (!over) {
      put_file(directory / "next", whole);
      fs::rename(directory / "next", file);
    }
  });
  cuferry::file_options cancelled{false};
  bool intact = true;
  cancelled.progress = [&](std::uint64_t, std::uint64_t) {
    intact = intact && file_contents(file) == whole;
    throw std::logic_error("cancelled");
  };
  for (int i = 0; i < 1000; ++i) {
    CHECK_THROWS_AS(cuferry::write_file(file, other.data(), 100, {}, cancelled), std::logic_error);
  }
  over = true;
  renaming.get();
  CHECK(intact);
}

TEST_CASE("a path to a file without a name is written in place") {
  const scratch_directory directory;
  const opened file(directory / "gone", O_RDWR | O_CREAT);
  fs::remove(directory / "gone");
  const std::string path = "/proc/self/fd/" + std::to_string(file.get());
  cuferry::write_file(path, pattern(1, 100).data(), 100);
  CHECK((file_contents(path) == pattern(1, 100)));
  CHECK(directory.file_count() == 0);
}

TEST_CASE("a progress callback that saves to the same file gets an error instead of a hang") {
  const scratch_directory directory;
  cuferry::file_options options;
  options.progress = [&](std::uint64_t, std::uint64_t) {
    cuferry::write_file(directory / "file", "b", 1);
  };
  check_fails(std::errc::resource_deadlock_would_occur, directory / "file",
              [&] { cuferry::write_file(directory / "file", "a", 1, {}, options); });
}
