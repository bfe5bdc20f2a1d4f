#pragma once

#include <cuferry/config.hpp>
#include <cuferry/detail/front/config.hpp>
#include <cuferry/detail/front/handle.hpp>
#include <cuferry/policy.hpp>
#include <cuferry/statistics.hpp>
#include <cuferry/status.hpp>

#include <memory>

CUFERRY_NAMESPACE_BEGIN

/// The engine that calls on `device` use when their policy names none. Each executable and shared
/// library has its own, and those of all devices share their workers.
/// @throws error if there is no such device.
[[nodiscard]] CUFERRY_PER_BINARY inline engine default_engine(int device = current_device);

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
      : engine("engine", create(settings)) {}

  engine(const engine&) = default;
  engine& operator=(const engine&) = default;

  /// Pins all the staging memory and starts the workers now, so that no later call has to. With
  /// kernels, and no bulk or staged copy in flight, it also measures them, which waits for the
  /// device.
  /// @throws error if the system refuses to pin, or to start any thread. The engine still works,
  /// with what it has.
  CUFERRY_PER_BINARY void prepare() const { throw_on_error(cuferry_engine_prepare(handle())); }

  /// Throws the first failure that nobody waited for since the last `check()`. It doesn't wait.
  CUFERRY_PER_BINARY void check() const { throw_on_error(cuferry_engine_check(handle())); }

  [[nodiscard]] CUFERRY_PER_BINARY statistics stats() const {
    cuferry_statistics totals{};
    throw_on_error(cuferry_engine_stats(handle(), &totals, sizeof totals));
    return {totals.staged_copies,
            totals.staged_bytes,
            totals.direct_copies,
            totals.direct_bytes,
            totals.kernel_copies,
            totals.fallbacks,
            static_cast<fallback>(totals.last_fallback),
            totals.pinned_bytes,
            totals.workers};
  }

  [[nodiscard]] CUFERRY_PER_BINARY int device() const {
    int number = 0;
    throw_on_error(cuferry_engine_device(handle(), &number));
    return number;
  }

  /// For the C API. It stays valid for as long as this object lives.
  [[nodiscard]] const cuferry_engine* handle() const { return handle_.get(); }

 private:
  friend policy;
  friend engine default_engine(int device);

  CUFERRY_PER_BINARY engine(const char* call, cuferry_engine* made)
      : handle_(detail::share_handle(call, made, cuferry_engine_release)) {}

  CUFERRY_PER_BINARY static cuferry_engine* create(const config& settings) {
    const cuferry_config given = detail::to_c("engine", settings);
    cuferry_engine* made = nullptr;
    throw_on_error(cuferry_engine_create(&given, &made));
    return made;
  }

  std::shared_ptr<cuferry_engine> handle_;
};

inline policy policy::with(const engine& owner) const {
  policy result = *this;
  result.engine_ = owner.handle_;
  return result;
}

inline engine default_engine(int device) {
  cuferry_engine* made = nullptr;
  throw_on_error(cuferry_engine_default(device, &made));
  return {"default_engine", made};
}

/// Sets what this executable's or shared library's default engines are made with. `config::device`
/// is ignored. Call it before any copy.
/// @throws error if a setting is out of range, or a default engine has been made already.
CUFERRY_PER_BINARY inline void set_default_config(const config& settings) {
  const cuferry_config given = detail::to_c("set_default_config", settings);
  throw_on_error(cuferry_set_default_config(&given));
}

CUFERRY_NAMESPACE_END
