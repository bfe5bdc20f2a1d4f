// Ends a process in the middle of a save, in the way that its argument names. It passes if it exits
// with status 0.

#include <cuferry/cuferry.hpp>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>
#include <thread>

#include "support/buffers.hpp"
#include "support/files.hpp"
#include "support/pattern.hpp"
#include "support/streams.hpp"

namespace {

using namespace support;

// Constructed before cuferry starts, and so destroyed after its exit handler has run.
std::optional<cuferry::engine> global_engine;
cuferry::transfer global_transfer;
int lost_saves = 0;

/// Waits for a save after cuferry has stopped. If that throws, the status tells of the lost saves.
struct late_waiter {
  ~late_waiter() {
    try {
      saving.wait();
    } catch (const std::exception&) {
      std::_Exit(10 + lost_saves);
    }
  }

  cuferry::transfer saving;
} last_wait;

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

/// Ends the process as `way` says.
void save_and_die(const std::string& way, const char* file) {
  cuferry::config settings;
  settings.on_error = [](const cuferry::error& lost) {
    const bool is_save = std::string(lost.what()).find("write_file") != std::string::npos;
    if (is_save && lost.code() == std::errc::operation_canceled) ++lost_saves;
  };
  global_engine.emplace(settings);
  const std::array models{device_pattern(2, saved_bytes), device_pattern(3, saved_bytes)};
  const auto save = [&](std::uint64_t key, cudaStream_t where) {
    return cuferry::write_file_async(file, models.at(key - 2).data(), saved_bytes,
                                     cuferry::on(where).with(*global_engine));
  };
  if (way == "kill") {
    cuferry::file_options options;
    options.progress = [](std::uint64_t done, std::uint64_t total) {
      if (done >= total / 2) ::kill(::getpid(), SIGKILL);
    };
    cuferry::write_file(file, models[0].data(), saved_bytes, {}, options);
  }
  const stream own;
  // A stream that never goes on loses its save, but not the later one to the same file.
  std::optional<held_stream> stuck;
  if (way == "stuck") last_wait.saving = save(3, stuck.emplace().get());
  std::thread([&] { global_transfer = save(2, own.get()); }).join();
  std::exit(EXIT_SUCCESS);  // NOLINT(concurrency-mt-unsafe)
}

/// An exit lets a save finish, and a kill leaves the old file. Neither leaves anything else.
bool ends_with_a_whole_file(const std::string& way) {
  const scratch_directory directory;
  const auto file = directory / "checkpoint";
  put_file(file, pattern(1, 1000));
  const int status = status_of(way.c_str(), file);
  if (directory.file_count() != 1) return false;
  if (way == "kill") return status == SIGKILL && file_contents(file) == pattern(1, 1000);
  return WIFEXITED(status) && WEXITSTATUS(status) == (way == "stuck" ? 11 : 0) &&
         file_contents(file) == pattern(2, saved_bytes);
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (!has_gpu()) return exit_code_without_gpu();
  const std::string way = argc > 1 ? argv[1] : "";
  if (argc > 2) save_and_die(way, argv[2]);
  return ends_with_a_whole_file(way) ? EXIT_SUCCESS : EXIT_FAILURE;
}
