// One library saves what another uploads, behind work that outlasts the exit's patience. They share
// no inline functions. It passes if the file gets the uploaded byte.

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>
#include <vector>

#include "library.hpp"
#include "support/buffers.hpp"
#include "support/files.hpp"
#include "support/streams.hpp"

namespace {

using namespace support;

constexpr std::byte uploaded{42};

[[noreturn]] void save_and_exit(const library& uploader, const library& saver,
                                const std::filesystem::path& file) {
  const buffer device(memory::device, 1);
  saver.copies_after_one(device.data());
  uploader.copies_after_one(device.data());
  const hold delay(cudaStreamLegacy, 2600ms);
  cuferry::transfer saving;
  uploader.detach_upload(device.data(), &uploaded);
  // On the main thread, a save would have its own library settle first.
  std::thread([&] {
    saver.start_save(saving, ::open(file.c_str(), O_WRONLY | O_CREAT, 0600), device.data());
  }).join();
  std::exit(EXIT_SUCCESS);  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  const scratch_directory directory;
  const pid_t child = ::fork();
  if (child == 0) save_and_exit(first_hidden_library, second_hidden_library, directory / "saved");
  int status = -1;
  ::waitpid(child, &status, 0);
  const bool saved = status == 0 && file_contents(directory / "saved") == std::vector{uploaded};
  return saved ? EXIT_SUCCESS : EXIT_FAILURE;
}
