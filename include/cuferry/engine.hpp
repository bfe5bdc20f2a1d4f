#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/engine/default_engines.hpp>
#include <cuferry/detail/front/access.hpp>
#include <cuferry/detail/shapes/validate.hpp>
#include <cuferry/error.hpp>
#include <cuferry/statistics.hpp>

#include <cstddef>
#include <memory>
#include <utility>

CUFERRY_NAMESPACE_BEGIN

/// One device's staging memory and workers. Thread-safe; copies share one engine.
///
/// Most programs need only the default engines, which calls find by themselves. An engine lives
/// until its last copy, policy and transfer are gone. It then waits for its detached transfers, and
/// frees its pinned memory, which may wait for the device.
class engine {
 public:
  /// Pins nothing and starts no thread until a copy needs it, or `prepare()` is called. It does
  /// load the kernels, if the program has them, which can wait for the device.
  /// @throws error if there is no such device, or a setting is out of range.
  CUFERRY_PER_BINARY explicit engine(const config& settings = {})
      : inner_(make(settings, detail::registered_kernels())) {}

  engine(const engine&) = default;
  engine& operator=(const engine&) = default;

  /// Pins all the staging memory and starts the workers now, so that no later call has to. With
  /// kernels, and no bulk or staged copy in flight, it also measures them, which waits for the
  /// device.
  /// @throws error if the system refuses to pin, or to start any thread. The engine still works,
  /// with what it has.
  CUFERRY_PER_BINARY void prepare() const {
    detail::with_errors_only("engine::prepare",
                             [&] { state().prepare(detail::registered_kernels()); });
  }

  /// Throws the first failure that nobody waited for since the last `check()`. It doesn't wait.
  void check() const {
    if (auto failure = state().detached.take_failure()) throw std::move(*failure);
  }

  [[nodiscard]] statistics stats() const { return state().stats(); }

  [[nodiscard]] int device() const { return inner_->device; }

 private:
  friend detail::access;

  engine(detail::access, std::shared_ptr<detail::engine_state> shared)
      : inner_(std::move(shared)) {}

  static std::shared_ptr<detail::engine_state> make(const config& settings,
                                                    const detail::kernel_table* kernels) {
    return detail::with_errors_only("engine", [&] {
      detail::validate_config("engine", settings);
      auto made = detail::engine_state::make(detail::context::of_device(settings.device), settings,
                                             std::make_shared<detail::host_resources>(settings));
      made->load_kernels(kernels);
      return made;
    });
  }

  [[nodiscard]] detail::engine_state& state() const {
    detail::process::refuse_forked_child(inner_->phase());
    return *inner_;
  }

  std::shared_ptr<detail::engine_state> inner_;
};

/// The engine that calls on `device` use when their policy names none. Each executable and shared
/// library has its own, and those of all devices share their workers.
/// @throws error if there is no such device.
[[nodiscard]] CUFERRY_PER_BINARY inline engine default_engine(int device = current_device) {
  return detail::access::wrap<engine>(detail::with_errors_only("default_engine", [&] {
    return detail::default_engines::instance().of(detail::context::of_device(device));
  }));
}

/// Sets what this executable's or shared library's default engines are made with. `config::device`
/// is ignored. Call it before any copy.
/// @throws error if a setting is out of range, or a default engine has been made already.
CUFERRY_PER_BINARY inline void set_default_config(const config& settings) {
  detail::with_errors_only("set_default_config", [&] {
    detail::validate_config("set_default_config", settings);
    detail::default_engines::instance().configure(settings);
  });
}

CUFERRY_NAMESPACE_END
