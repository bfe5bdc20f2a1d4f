#include "transfer.hpp"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

namespace binding {
namespace {

using namespace std::chrono_literals;

/// How long a wait goes without looking for Ctrl-C.
constexpr auto signal_interval = 50ms;

imported track("cuferry._pending", "track");

/// Running transfers, and the objects whose memory they use. The GIL guards every member.
class python_transfer {
 public:
  python_transfer(std::vector<cuferry::transfer> parts, nb::object keep_alive)
      : parts_(std::make_unique<std::vector<cuferry::transfer>>(std::move(parts))),
        keep_alive_(std::move(keep_alive)) {}

  python_transfer(const python_transfer&) = delete;
  python_transfer& operator=(const python_transfer&) = delete;

  /// The list of pending transfers holds a running one, so that is destroyed only at exit or in a
  /// forked child. Waiting could hang there, and the memory may still be in use, so both are
  /// leaked. The library's exit handler then ends the transfer.
  ~python_transfer() {
    if (ended_) return;
    [[maybe_unused]] const auto* const leaked = parts_.release();
    keep_alive_.release();
  }

  /// Leaves a failure in its part, whose destructor reports it unless `wait` has taken it.
  bool done() {
    const auto is_ready = [](const cuferry::transfer& part) { return part.ready(); };
    if (!ended_ && !in_use_ && std::all_of(parts_->begin(), parts_->end(), is_ready)) end();
    return ended_;
  }

  void wait() {
    while (!parts_->empty()) {
      if (in_use_) {
        const released_gil without_gil;
        std::this_thread::sleep_for(1ms);
      } else {
        wait_for_last_part();
      }
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
    end();
    if (!failure_) return;
    ++times_raised_;
    std::rethrow_exception(failure_);
  }

  [[nodiscard]] std::size_t times_raised() const { return times_raised_; }

 private:
  void wait_for_last_part() {
    bool part_ended = true;
    in_use_ = true;
    try {
      const released_gil without_gil;
      part_ended = parts_->back().wait_for(signal_interval);
    } catch (const cuferry::error&) {
      failure_ = std::current_exception();
    }
    in_use_ = false;
    if (part_ended) parts_->pop_back();
  }

  void end() {
    ended_ = true;
    // Releasing the objects can run Python code, which may use this transfer.
    const nb::object released = std::move(keep_alive_);
  }

  std::unique_ptr<std::vector<cuferry::transfer>> parts_;
  nb::object keep_alive_;
  std::exception_ptr failure_;
  std::size_t times_raised_ = 0;
  bool ended_ = false;
  bool in_use_ = false;  ///< Whether a thread is waiting for a part, without the GIL.
};

}  // namespace

nb::object make_transfer(std::vector<cuferry::transfer> parts, nb::object keep_alive,
                         bool is_save) {
  auto made = std::make_unique<python_transfer>(std::move(parts), std::move(keep_alive));
  nb::object result = nb::cast(made.release(), nb::rv_policy::take_ownership);
  track(result, is_save);
  return result;
}

nb::object make_transfer(cuferry::transfer started, nb::object keep_alive, bool is_save) {
  std::vector<cuferry::transfer> parts;
  parts.push_back(std::move(started));
  return make_transfer(std::move(parts), std::move(keep_alive), is_save);
}

void define_transfer(nb::module_& module) {
  nb::class_<python_transfer>(module, "Transfer",
                              "A copy or a save that may still be running. It holds its tensors "
                              "until it ends, and dropping it neither waits nor cancels.")
      .def("wait", &python_transfer::wait,
           "Waits until the transfer has ended, and raises if it failed.")
      .def("done", &python_transfer::done, "Whether `wait` would return or raise at once.")
      .def_prop_ro("_times_raised", &python_transfer::times_raised);
}

}  // namespace binding
