// Ends a process in the middle of a save, in the way that its argument names. It passes if it exits
// with status 0.

#include <cuferry/cuferry.hpp>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <string>
#include <thread>

#include "support/buffers.hpp"
#include "support/files.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace {

using namespace support;

// Constructed before cuferry starts, and so destroyed after its exit handler has run.
cuferry::transfer global_transfer;

/// Runs this program again, with a path. Returns how that ended, as `waitpid` tells.
int status_of(const char* way, const std::filesystem::path& file) {
  std::array<std::string, 3> words{"/proc/self/exe", way, file.string()};
  const std::array<char*, 4> arguments{words[0].data(), words[1].data(), words[2].data(), nullptr};
  pid_t child = 0;
  int status = -1;
  if (::posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0) {
    ::waitpid(child, &status, 0);
  }
  return status;
}

constexpr std::size_t saved_bytes = 24_MiB;

void leave() { std::exit(EXIT_SUCCESS); }  // NOLINT(concurrency-mt-unsafe)

/// Ends the process as `way` says. Unless it is killed, it asks for status 0.
void save_and_die(const std::string& way, const std::filesystem::path& file) {
  const buffer model = device_pattern(2, saved_bytes);
  const auto save = [&](const void* data, cudaStream_t where) {
    return cuferry::write_file_async(file, data, saved_bytes, where);
  };
  if (way == "kill") {
    cuferry::file_options options;
    options.progress = [](std::uint64_t done, std::uint64_t total) {
      if (done >= total / 2) ::kill(::getpid(), SIGKILL);
    };
    cuferry::write_file(file, model.data(), saved_bytes, {}, options);
  }
  static_cast<void>(cuferry::default_engine());
  held_stream delayed(way == "slow_stream" || way == "busy_thread" ? 2600ms : 300ms);
  if (way == "other_thread") {
    // Younger than cuferry's exit handler, and the handle is never destroyed.
    static const buffer host(memory::pageable, saved_bytes);
    fill_pattern(host, 2);
    const cuferry::transfer saving = save(host.data(), delayed.get());
    std::thread(leave).join();
  }
  std::thread([&] { global_transfer = save(model.data(), delayed.get()); }).join();
  if (way == "busy_thread") {
    // The exit waits for a stream that this releases, and so must let it use cuferry first.
    std::thread([&] {
      std::this_thread::sleep_for(200ms);
      static_cast<void>(cuferry::engine());
      if (!delayed.holding()) std::_Exit(EXIT_FAILURE);
      delayed.release();
    }).detach();
  }
  if (way == "lost" || way == "unchecked") {
    // The save can't put its file in the place of a directory.
    std::filesystem::remove(file);
    std::filesystem::create_directory(file);
  }
  if (way == "unchecked") global_transfer = {};
  leave();
}

/// An exit lets a save finish or else fails, and a kill leaves the old file. Neither leaves
/// anything else.
bool ends_with_a_whole_file(const std::string& way) {
  const scratch_directory directory;
  const auto file = directory / "checkpoint";
  put_file(file, pattern(1, 1000));
  const int status = status_of(way.c_str(), file);
  if (directory.file_count() != 1) return false;
  if (way == "kill") return status == SIGKILL && file_contents(file) == pattern(1, 1000);
  if (way == "lost" || way == "unchecked")
    return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_FAILURE;
  return status == 0 && file_contents(file) == pattern(2, saved_bytes);
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (!has_gpu()) return exit_code_without_gpu();
  const std::string way = argc > 1 ? argv[1] : "";
  if (argc > 2) save_and_die(way, argv[2]);
  return ends_with_a_whole_file(way) ? EXIT_SUCCESS : EXIT_FAILURE;
}
