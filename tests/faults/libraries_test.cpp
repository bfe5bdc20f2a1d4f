#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "programs/library.hpp"
#include "testing.hpp"

namespace {

/// Whether `call` throws `operation_not_permitted` in a forked child.
template <class Call>
bool is_refused_in_child(const Call& call) {
  const pid_t child = ::fork();
  if (child == 0) {
    try {
      call();
    } catch (const cuferry::error& refusal) {
      ::_exit(refusal.code() == std::errc::operation_not_permitted ? 0 : 1);
    }
    ::_exit(1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace

TEST_CASE("a library that has made no call of its own knows a forked child by the handle") {
  const scratch_directory directory;
  put_file(directory / "saved", {});
  const opened file(directory / "saved", O_RDWR);
  const buffer device = device_pattern(1, 1);
  cuferry::transfer saving;
  hold held(cudaStreamLegacy);
  first_hidden_library.start_save(saving, file.get(), device.data());
  CHECK(is_refused_in_child([&] { second_hidden_library.wait_for(saving); }));
  held.release();
  second_hidden_library.wait_for(saving);
  CHECK(file_contents(directory / "saved") == pattern(1, 1));
}

TEST_CASE("a library that has made no call of its own refuses its first one in a forked child") {
  const buffer device(memory::device, 1);
  cuferry::memcpy(device.data(), "", 1);
  CHECK(is_refused_in_child([&] { first_library.copies_after_one(device.data()); }));
}

TEST_CASE("each shared library has a default engine of its own, and all have one error category") {
  const buffer device(memory::device, 1);
  for (const library* each : {&first_library, &second_library, &second_hidden_library}) {
    CHECK(each->copies_after_one(device.data()) == 1);
    CHECK(each->cuda_category() == cuferry::cuda_category());
  }
}
