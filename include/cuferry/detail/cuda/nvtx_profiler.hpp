#pragma once

// Finds a profiler, such as Nsight Systems, through the binary interface that NVTX has for tools.
//
// NVTX's headers are not used, because versions 2 and 3 can't share a translation unit: including
// either would break the programs that use the other. Every binary that uses NVTX 3 has its own
// copy of the tables below, so profilers expect many copies, and their layout is fixed.

#include <cuferry/detail/common/macros.hpp>

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

/// The entry point of a profiler that is linked into this binary. Most binaries lack the variable.
// NOLINTNEXTLINE(readability-identifier-naming, readability-redundant-declaration)
extern "C" int (*InitializeInjectionNvtx2_fnptr)(const void* (*)(std::uint32_t))
    __attribute__((weak, visibility("hidden")));

CUFERRY_DETAIL_BEGIN
namespace nvtx {

inline constexpr std::uint16_t version = 3;

/// `nvtxEventAttributes_t`, for a range that has only a name.
struct event_attributes {
  std::uint16_t struct_version = version;
  std::uint16_t struct_size = sizeof(event_attributes);
  std::array<std::uint32_t, 7> category_colour_and_payload{};
  std::int32_t message_type = 1;  // NVTX_MESSAGE_TYPE_ASCII
  const char* message = nullptr;
};

/// A profiler's functions for ranges, and cuferry's domain in it. All are null if there is none.
struct profiler {
  void* domain = nullptr;
  int (*push)(void* domain, const event_attributes*) = nullptr;
  int (*pop)(void* domain) = nullptr;
};

using function = void (*)();

/// One group of NVTX's functions. A profiler stores its own function for each through `table`.
struct function_module {
  std::array<function, 16> functions;
  std::array<function*, 17> table;
};

/// Indexed by `NvtxCallbackModule`.
inline std::array<function_module, 7>& modules() {
  static std::array<function_module, 7> all{};
  return all;
}

/// `NvtxExportTableCallbacks::GetModuleFunctionTable`. It serves every module, although cuferry
/// calls into only one, because a profiler may give up if any is missing.
inline int get_function_table(unsigned module, function*** table, unsigned* size) {
  constexpr std::array<unsigned, 7> sizes{0, 16, 9, 15, 7, 16, 7};
  if (module == 0 || module >= sizes.size()) return 0;
  function_module& asked = modules()[module];
  // Functions are numbered from one, and the table ends with a null.
  for (unsigned i = 1; i < sizes[module]; ++i) asked.table[i] = &asked.functions[i];
  if (table != nullptr) *table = asked.table.data();
  if (size != nullptr) *size = sizes[module];
  return 1;
}

/// The function through which a profiler's entry point asks for NVTX's tables. `id` is an
/// `NvtxExportTableID`.
inline const void* get_export_table(std::uint32_t id) {
  static constexpr struct {
    std::size_t size;
    int (*get_table)(unsigned, function***, unsigned*);
  } callbacks{sizeof callbacks, get_function_table};
  static constexpr struct {
    std::size_t size;
    std::uint32_t own_version;
    std::uint32_t reserved;
    void (*set_profilers_version)(std::uint32_t);
  } versions{sizeof versions, version, 0, [](std::uint32_t) {}};
  constexpr std::uint32_t callbacks_id = 1;
  constexpr std::uint32_t versions_id = 3;
  if (id == callbacks_id) return &callbacks;
  return id == versions_id ? &versions : nullptr;
}

using entry_point = decltype(InitializeInjectionNvtx2_fnptr);

/// The entry point of the profiler that the environment names, or else the value of `linked_in`.
/// Null if there is neither.
CUFERRY_COLD inline entry_point find_profiler(const entry_point* linked_in) {
  const char* const path = ::secure_getenv("NVTX_INJECTION64_PATH");
  if (path == nullptr) return linked_in != nullptr ? *linked_in : nullptr;
  void* const library = ::dlopen(path, RTLD_LAZY);
  if (library == nullptr) return nullptr;
  return reinterpret_cast<entry_point>(::dlsym(library, "InitializeInjectionNvtx2"));
}

/// Attaches the profiler, if there is one, and creates a domain in it. Each binary calls this once.
CUFERRY_COLD inline profiler attach_profiler(const char* domain) {
  const entry_point attach = find_profiler(&InitializeInjectionNvtx2_fnptr);
  if (attach == nullptr || attach(get_export_table) == 0) return {};

  const auto& functions = modules()[5].functions;  // NVTX_CB_MODULE_CORE2
  const function push = functions[4];              // NVTX_CBID_CORE2_DomainRangePushEx
  const function pop = functions[5];               // NVTX_CBID_CORE2_DomainRangePop
  const function create = functions[12];           // NVTX_CBID_CORE2_DomainCreateA
  if (push == nullptr || pop == nullptr || create == nullptr) return {};
  return {reinterpret_cast<void* (*)(const char*)>(create)(domain),
          reinterpret_cast<decltype(profiler::push)>(push),
          reinterpret_cast<decltype(profiler::pop)>(pop)};
}

}  // namespace nvtx
CUFERRY_DETAIL_END
