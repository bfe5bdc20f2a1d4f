#pragma once

#include <cuferry/cuferry.h>
#include <cuferry/detail/engine/default_engines.hpp>
#include <cuferry/detail/entry/arguments.hpp>
#include <cuferry/detail/kernels/table.hpp>
#include <cuferry/detail/machine/cpu_budget.hpp>
#include <cuferry/detail/machine/pci.hpp>
#include <cuferry/detail/pinned/numa.hpp>
#include <cuferry/detail/shapes/validate.hpp>

#include <climits>
#include <memory>
#include <string>

CUFERRY_DETAIL_BEGIN

/// Takes over `given->user`, also if it throws.
CUFERRY_COLD inline config read_config(const char* call, const cuferry_config* given) {
  config settings;
  if (given == nullptr) return settings;
  const cuferry_config& asked = checked_struct(call, "cuferry_config", *given);
  const auto keep = [](void*) {};
  const std::shared_ptr<void> user(asked.user,
                                   asked.release_user != nullptr ? asked.release_user : +keep);
  if (asked.on_error != nullptr) {
    settings.on_error = [user, tell = asked.on_error](const error& failure) {
      tell(user.get(), status_of(failure.code()), failure.what());
    };
  }
  settings.device = asked.device;
  settings.staging_bytes = asked.staging_bytes;
  settings.stream_staging_bytes = asked.stream_staging_bytes;
  settings.file_buffer_bytes = asked.file_buffer_bytes;
  settings.workers = asked.workers;
  settings.copy_engines = asked.copy_engines;
  settings.low_latency = asked.low_latency != 0;
  validate_config(call, settings);
  return settings;
}

inline engine_state& usable_engine(const char* call, const cuferry_engine* engine) {
  engine_state& state = *required(call, "engine", held_by(engine));
  process::refuse_forked_child(state.phase());
  return state;
}

CUFERRY_COLD inline cuferry_host_facts describe_host(const std::string& pci_address,
                                                     const std::string& root) {
  const cpu_set cpus = process_cpus();
  const int quota = cgroup_quota(root);
  const long long memory = cgroup_memory(root);
  const pci_device gpu(pci_address, root);
  const int node = gpu.numa_node();
  cpu_set near = cpus_of_numa_node(node, root);
  const bool knows_near = near.count() > 0;
  near &= cpus;
  return {cpus.count(),
          quota == INT_MAX ? 0 : quota,
          local_ranks(),
          cpu_budget(cpus, root),
          node,
          knows_near ? near.count() : -1,
          memory == LLONG_MAX ? 0 : static_cast<std::size_t>(memory),
          gpu.link_rate().value_or(0)};
}

CUFERRY_DETAIL_END

CUFERRY_API_BEGIN

cuferry_status cuferry_engine_create(const cuferry_config* config, cuferry_engine** made) {
  using namespace cuferry::detail;
  const char* const call = "engine";
  if (made != nullptr) *made = nullptr;
  return guarded(call, [&] {
    const cuferry::config settings = read_config(call, config);
    required(call, "made", made);
    const auto state = engine_state::make(context::of_device(settings.device), settings,
                                          std::make_shared<host_resources>(settings));
    state->load_kernels(registered_kernels());
    make_handle(*made, state);
  });
}

cuferry_status cuferry_engine_default(int device, cuferry_engine** made) {
  using namespace cuferry::detail;
  const char* const call = "default_engine";
  return guarded(call, [&] {
    cuferry_engine*& handle = cleared(call, "made", made);
    make_handle(handle, default_engines::instance().of(context::of_device(device)));
  });
}

cuferry_status cuferry_set_default_config(const cuferry_config* config) {
  using namespace cuferry::detail;
  const char* const call = "set_default_config";
  return guarded(call, [&] {
    const cuferry::config settings = read_config(call, config);
    default_engines::instance().configure(settings);
  });
}

cuferry_status cuferry_engine_prepare(const cuferry_engine* engine) {
  using namespace cuferry::detail;
  const char* const call = "engine::prepare";
  return guarded(call, [&] { usable_engine(call, engine).prepare(registered_kernels()); });
}

cuferry_status cuferry_engine_check(const cuferry_engine* engine) {
  using namespace cuferry::detail;
  const char* const call = "engine::check";
  return guarded(call, [&] {
    if (auto failure = usable_engine(call, engine).detached.take_failure())
      throw std::move(*failure);
  });
}

cuferry_status cuferry_engine_stats(const cuferry_engine* engine, cuferry_statistics* result,
                                    size_t result_size) {
  using namespace cuferry::detail;
  const char* const call = "engine::stats";
  return guarded(call, [&] {
    const cuferry::statistics totals = usable_engine(call, engine).stats();
    fill_struct(call, result, result_size,
                {totals.staged_copies, totals.staged_bytes, totals.direct_copies,
                 totals.direct_bytes, totals.kernel_copies, totals.fallbacks, totals.pinned_bytes,
                 static_cast<int>(totals.last_fallback), totals.workers});
  });
}

cuferry_status cuferry_engine_device(const cuferry_engine* engine, int* device) {
  using namespace cuferry::detail;
  const char* const call = "engine::device";
  return guarded(call, [&] {
    required(call, "device", device) = required(call, "engine", held_by(engine))->device;
  });
}

void cuferry_engine_release(cuferry_engine* engine) {
  using namespace cuferry::detail;
  delete held_by(engine);
}

cuferry_status cuferry_describe_host(const char* pci_address, const char* root,
                                     cuferry_host_facts* result, size_t result_size) {
  using namespace cuferry::detail;
  const char* const call = "describe_host";
  return guarded(call, [&] {
    required(call, "pci_address", pci_address);
    fill_struct(call, result, result_size, describe_host(pci_address, root != nullptr ? root : ""));
  });
}

CUFERRY_API_END
