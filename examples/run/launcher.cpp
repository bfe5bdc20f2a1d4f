// cuferry-run: sets up the environment, and then becomes the program. So the program's arguments,
// signals and exit status are its own.

#include <cuferry/version.h>

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include "settings.hpp"

namespace {

namespace fs = std::filesystem;

// The exit statuses are those of `env` and of the shells.
constexpr int own_failure = 125;
constexpr int not_executable = 126;
constexpr int not_found = 127;

constexpr const char* usage =
    R"(Usage: cuferry-run [--report[=FILE]] [--] PROGRAM [ARGUMENT...]

Runs PROGRAM, and speeds up its copies between ordinary memory and NVIDIA GPUs.

  --report       at exit, print what each process has copied, and how fast
  --report=FILE  write that as JSON instead; each process adds its host and id to the name
  --help         show this text
  --version      show the version

Environment:
  CUFERRY_RUN_OFF=1          leave every copy to the driver; a report is still made
  CUFERRY_RUN_WORKERS=N      copy with N threads, instead of adapting to the CPUs
  CUFERRY_RUN_STAGING_MIB=N  pin at most N MiB for each GPU, instead of 256
)";

void set_variable(const char* name, const std::string& value) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (::setenv(name, value.c_str(), 1) != 0)
    throw std::system_error(errno, std::generic_category());
}

/// Adds an entry to the end of a list with colons, unless it is there already.
void append(const char* name, const std::string& entry) {
  const char* const earlier = run::variable(name);
  if (earlier == nullptr) {
    set_variable(name, entry);
  } else if ((':' + std::string(earlier) + ':').find(':' + entry + ':') == std::string::npos) {
    set_variable(name, earlier + (':' + entry));
  }
}

/// Libraries that are preloaded already stay ahead, since some of them have to come first.
void preload_library() {
  const fs::path library =
      (fs::read_symlink("/proc/self/exe").parent_path() / PRELOADED_LIBRARY).lexically_normal();
  if (!fs::exists(library)) throw std::runtime_error(library.string() + " is missing");
  if (library.native().find_first_of(":;") != std::string::npos) {
    throw std::runtime_error("the loader can't take a path with a colon or a semicolon, so move " +
                             library.string() + " and the launcher");
  }
  // LD_PRELOAD is also split at spaces, but the search path is not.
  const bool has_space = library.native().find(' ') != std::string::npos;
  if (has_space) append("LD_LIBRARY_PATH", library.parent_path());
  append("LD_PRELOAD", has_space ? library.filename() : library);
  // The address sanitizer would stop a program in which any library comes before its own.
  append("ASAN_OPTIONS", "verify_asan_link_order=0");
}

/// The path becomes absolute, since the program may change its directory.
void report_to_file(const fs::path& given) {
  if (!given.has_filename() || fs::is_directory(given)) {
    throw std::runtime_error("--report= needs the name of a file");
  }
  const fs::path path = fs::absolute(given);
  if (::access((path.parent_path() / "").c_str(), W_OK | X_OK) != 0) {
    throw std::system_error(errno, std::generic_category(),
                            "can't write a report in " + path.parent_path().string());
  }
  set_variable(run::report_variable, path);
}

}  // namespace

int main(int, char** argv) try {
  constexpr std::string_view report_to = "--report=";
  for (++argv; *argv != nullptr && **argv == '-';) {
    const std::string option = *argv++;
    if (option == "--") break;
    if (option == "--help" || option == "-h") {
      std::fputs(usage, stdout);
      return EXIT_SUCCESS;
    }
    if (option == "--version") {
      std::printf("cuferry-run %d.%d.%d\n", CUFERRY_VERSION_MAJOR, CUFERRY_VERSION_MINOR,
                  CUFERRY_VERSION_PATCH);
      return EXIT_SUCCESS;
    }
    if (option == "--report") {
      set_variable(run::report_variable, run::report_to_stderr);
    } else if (option.rfind(report_to, 0) == 0) {
      report_to_file(option.substr(report_to.size()));
    } else {
      throw std::runtime_error("there is no option " + option + "; see --help");
    }
  }
  if (*argv == nullptr) throw std::runtime_error("name a program to run; see --help");
  const auto chosen = run::read_settings();
  if (!chosen) return own_failure;
  if (chosen->needs_engine()) preload_library();

  ::execvp(*argv, argv);
  const int cause = errno;
  std::fprintf(stderr, "cuferry-run: can't run %s: %s\n", *argv,
               std::generic_category().message(cause).c_str());
  return cause == ENOENT ? not_found : not_executable;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "cuferry-run: %s\n", failure.what());
  return own_failure;
}
