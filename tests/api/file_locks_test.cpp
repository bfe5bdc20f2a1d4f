// Files on which somebody holds a lease or a record lock.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "file_testing.hpp"

namespace {

/// Locks a whole file for the process with `F_SETLK`, or for one descriptor with `F_OFD_SETLK`.
bool lock_whole_file(int file, int command, short type) {
  struct flock lock{};
  lock.l_type = type;
  return ::fcntl(file, command, &lock) == 0;
}

bool is_record_locked(int file) {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  return ::fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

std::size_t descriptors_for(const fs::path& file) {
  std::size_t count = 0;
  for (const auto& each : fs::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (fs::equivalent(each, file, closed)) ++count;
  }
  return count;
}

}  // namespace

TEST_CASE("a load waits for the holder of a lease to give way") {
  const scratch_directory directory;
  const fs::path path = directory / "served";
  put_file(path, pattern(1, 1000));
  const opened server(path, O_RDWR);
  // The holder is told by a signal. This one is ignored by default.
  ::fcntl(server.get(), F_SETSIG, SIGURG);
  if (::fcntl(server.get(), F_SETLEASE, F_WRLCK) != 0) SKIP("The file system has no leases.");
  auto giving_way = std::async(std::launch::async, [&] {
    for (int i = 0; i < 2000 && ::fcntl(server.get(), F_GETLEASE) == F_WRLCK; ++i) {
      std::this_thread::sleep_for(10ms);
    }
    ::fcntl(server.get(), F_SETLEASE, F_UNLCK);
  });
  std::vector<std::byte> back(1000);
  cuferry::read_file(path, back.data(), back.size());
  giving_way.get();
  CHECK(holds_pattern(back, 1));
}

TEST_CASE("calls on a descriptor keep the process's record locks, and leak no descriptors") {
  const scratch_directory directory;
  const fs::path path = directory / "locked";
  const opened file(path, O_RDWR | O_CREAT);
  const opened other_owner(path, O_RDONLY);
  if (GENERATE(true, false)) ::fcntl(file.get(), F_SETFL, O_DIRECT);
  // An older lock of another owner is the only one that a query shows.
  if (GENERATE(true, false)) REQUIRE(lock_whole_file(other_owner.get(), F_OFD_SETLK, F_RDLCK));
  REQUIRE(lock_whole_file(file.get(), F_SETLK, F_RDLCK));

  const buffer device(memory::device, 5000);
  for (std::uint64_t key = 1; key <= 6; ++key) {
    put_pattern(device.data(), device.size(), key);
    write_as(key % 2 == 0 ? form::blocking : form::async, file.get(), device, {}, {false});
    std::vector<std::byte> back(device.size());
    cuferry::read_file(file.get(), back.data(), back.size());
    CHECK(holds_pattern(back, key));
  }
  CHECK(is_record_locked(other_owner.get()));
  CHECK(descriptors_for(path) <= 5);

  REQUIRE(lock_whole_file(file.get(), F_SETLK, F_UNLCK));
  write_as(form::async, directory / "another", device);
  CHECK(descriptors_for(path) == 2);
}
