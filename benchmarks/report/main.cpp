// cuferry-report: what is slow between this machine's memory and its GPU, and why.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <string>

#include "arguments.hpp"
#include "gpu.hpp"
#include "json.hpp"
#include "measure.hpp"
#include "text.hpp"
#include "timing.hpp"

namespace {

using namespace report;

/// One line of a terminal's stderr, which is blank again at the end.
class status_line {
 public:
  status_line() = default;
  status_line(const status_line&) = delete;
  status_line& operator=(const status_line&) = delete;
  ~status_line() { show(""); }

  void show(const char* text) const {
    if (on_terminal_) std::fprintf(stderr, "\r%-48s\r%s", "", text);
  }

 private:
  bool on_terminal_ = ::isatty(STDERR_FILENO) != 0;
};

figures measure_with_progress(const facts& machine, std::size_t own_bytes) {
  const status_line status;
  status.show("Preparing");
  return measure(own_bytes, {buffer_bytes(machine.available_bytes, machine.gpu.free_bytes)},
                 [&](const std::string& name, std::size_t done, std::size_t total) {
                   const std::string count = std::to_string(done + 1) + "/" + std::to_string(total);
                   status.show(("Measuring " + count + ": " + name).c_str());
                 });
}

void print(std::string_view text) {
  if (!(std::cout << text << std::flush)) throw std::runtime_error("can't write to stdout");
}

int run(const arguments& given) {
  facts machine = read_facts(open_gpu(given.device));
#ifndef __OPTIMIZE__
  std::cerr << "cuferry-report: this build is not optimised, so cuferry will seem slow\n";
#endif
  if (!given.json) print(facts_text(machine));

  const figures measured = measure_with_progress(machine, given.own_bytes);
  // Only now is the link at its working speed.
  machine.link = read_link(machine.gpu.pci_address);
  const auto findings = diagnose(machine, measured);
  print(given.json ? report_json(machine, measured, findings) : results_text(measured, findings));
  return measured.wrong_bytes ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace

int main(int argc, char** argv) try {
  const arguments given = parse_arguments(argc, argv);
  if (!given.help) return run(given);
  print(usage);
} catch (const std::invalid_argument& mistake) {
  std::fprintf(stderr, "cuferry-report: %s\nTry 'cuferry-report --help'.\n", mistake.what());
  return 2;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "cuferry-report: %s\n", failure.what());
  return EXIT_FAILURE;
}
