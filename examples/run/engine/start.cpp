// The engine library's entry point, and the path of each call through it.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <utility>

#include "../request.hpp"
#include "decision.hpp"
#include "driver.hpp"
#include "report.hpp"
#include "takeover.hpp"

namespace run {
namespace {

// These are set once, before the first call. The report is never destroyed, because the program's
// threads and static destructors may copy to the very end.
bool is_off = false;
report* counter = nullptr;
pid_t reporting_process = 0;

CUresult handle(const request& call) {
  // A driver that resolves its own names to the preloaded library sends our calls back here.
  thread_local bool is_inside = false;
  if (is_inside) return call.pass_to_driver(call.call);
  is_inside = true;
  // The decision comes first, because a timestamp makes an idle stream look busy.
  auto [who, may_block] = decide(call, is_off);
  report::measurement taken;
  if (counter != nullptr) taken = counter->begin(call);
  if (who == verdict::cuferry && !copy_with_cuferry(call, may_block)) who = verdict::failed;
  const CUresult status = who == verdict::cuferry ? CUDA_SUCCESS : call.pass_to_driver(call.call);
  if (counter != nullptr) counter->end(std::move(taken), call, who, status == CUDA_SUCCESS);
  is_inside = false;
  return status;
}

/// A forked child inherits the exit handlers, and its parent's totals.
bool owes_report() { return ::getpid() == reporting_process; }

void stop_timestamps() {
  if (owes_report()) counter->stop_timestamps();
}

/// This runs after the program's exit handlers and static destructors, which may still copy.
__attribute__((destructor)) void write_report() try {
  if (owes_report()) counter->write();
} catch (const std::exception& failure) {
  std::fprintf(stderr, "cuferry-run: can't write the report: %s\n", failure.what());
}

}  // namespace
}  // namespace run

run::request_handler cuferry_run_start(const run::settings& chosen,
                                       PFN_cuGetProcAddress_v12000 find) try {
  using namespace run;
  if (!load_driver(find) || !configure_engines(chosen)) return nullptr;
  is_off = chosen.is_off;
  if (chosen.report != nullptr) {
    counter = new report(chosen.report);
    reporting_process = ::getpid();
    // CUDA has started by now, so this runs before CUDA's own exit handlers.
    std::atexit(stop_timestamps);
  }
  return handle;
} catch (const std::exception&) {
  return nullptr;
}
