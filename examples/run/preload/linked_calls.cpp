// Rewrites the slots in which the dynamic loader keeps the addresses of the driver's functions.
//
// Exporting the driver's names would be simpler, but would capture every other use of those names
// too. A library that loads the driver by itself often has variables or functions of those names,
// or tests a weak reference to learn whether the driver is there.

#include "linked_calls.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "hook.hpp"

namespace run {
namespace {

#ifdef __aarch64__
constexpr std::uint32_t call_slot = R_AARCH64_JUMP_SLOT;
#else
constexpr std::uint32_t call_slot = R_X86_64_JUMP_SLOT;
#endif

template <class T>
T* at(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// The program or a shared library. It is valid while `dl_iterate_phdr` visits it.
class loaded_object {
 public:
  explicit loaded_object(const dl_phdr_info& info) : info_(info) {}

  [[nodiscard]] bool links_to_driver() const {
    constexpr char stem[] = "libcuda.so";  // NOLINT(modernize-avoid-c-arrays)
    const auto* const names = table<char>(DT_STRTAB);
    for (const Elf64_Dyn* each = dynamic(); each != nullptr && each->d_tag != DT_NULL; ++each) {
      if (each->d_tag != DT_NEEDED) continue;
      if (std::strncmp(names + each->d_un.d_val, stem, sizeof stem - 1) == 0) return true;
    }
    return false;
  }

  /// The object must have been relocated.
  void redirect() const {
    redirect(table<Elf64_Rela>(DT_JMPREL), 0, value(DT_PLTRELSZ) / sizeof(Elf64_Rela));
    // The first of these relocations name no symbol, and a large library has millions of them.
    redirect(table<Elf64_Rela>(DT_RELA), value(DT_RELACOUNT),
             value(DT_RELASZ) / sizeof(Elf64_Rela));
  }

 private:
  void redirect(const Elf64_Rela* relocations, std::size_t first, std::size_t end) const {
    const auto* const symbols = table<Elf64_Sym>(DT_SYMTAB);
    const auto* const names = table<char>(DT_STRTAB);
    for (std::size_t i = first; i < end; ++i) {
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocations[i].r_info)];
      const hook* const ours =
          symbol.st_shndx == SHN_UNDEF ? hook_named(names + symbol.st_name) : nullptr;
      const std::uintptr_t slot = info_.dlpi_addr + relocations[i].r_offset;
      if (ours == nullptr || ours->drivers() == nullptr || slot % sizeof(void*) != 0) continue;
      // Until its first call, a slot points to the object's own code that has it bound.
      const void* const target = __atomic_load_n(at<void*>(slot), __ATOMIC_RELAXED);
      const bool is_unbound = ELF64_R_TYPE(relocations[i].r_info) == call_slot &&
                              segment_at(reinterpret_cast<std::uintptr_t>(target)) != nullptr;
      if (is_unbound ? !ours->is_shadowed : target == ours->drivers()) {
        overwrite(slot, ours->replacement());
      }
    }
  }

  void overwrite(std::uintptr_t slot, void* function) const {
    const Elf64_Phdr* const home = segment_at(slot);
    if (home == nullptr || (home->p_flags & PF_W) == 0) return;
    // The loader has made the pages of this segment read-only, but for a partial one at its end.
    const Elf64_Phdr* const sealed = segment_at(slot, PT_GNU_RELRO);
    const auto page_size = static_cast<std::uintptr_t>(::getpagesize());
    const std::uintptr_t page = slot - slot % page_size;
    const bool is_sealed = sealed != nullptr &&
                           page + page_size <= info_.dlpi_addr + sealed->p_vaddr + sealed->p_memsz;
    if (is_sealed && ::mprotect(at<void>(page), page_size, PROT_READ | PROT_WRITE) != 0) return;
    __atomic_store_n(at<void*>(slot), function, __ATOMIC_RELEASE);
    if (is_sealed) ::mprotect(at<void>(page), page_size, PROT_READ);
  }

  [[nodiscard]] const Elf64_Phdr* segment_at(std::uintptr_t address,
                                             std::uint32_t type = PT_LOAD) const {
    for (std::size_t i = 0; i < info_.dlpi_phnum; ++i) {
      const Elf64_Phdr& each = info_.dlpi_phdr[i];
      if (each.p_type == type && address - (info_.dlpi_addr + each.p_vaddr) < each.p_memsz) {
        return &each;
      }
    }
    return nullptr;
  }

  [[nodiscard]] const Elf64_Dyn* dynamic() const {
    for (std::size_t i = 0; i < info_.dlpi_phnum; ++i) {
      const Elf64_Phdr& each = info_.dlpi_phdr[i];
      if (each.p_type == PT_DYNAMIC) return at<Elf64_Dyn>(info_.dlpi_addr + each.p_vaddr);
    }
    return nullptr;
  }

  /// Zero if the object has no such entry.
  [[nodiscard]] std::uintptr_t value(std::int64_t tag) const {
    for (const Elf64_Dyn* each = dynamic(); each != nullptr && each->d_tag != DT_NULL; ++each) {
      if (each->d_tag == tag) return each->d_un.d_val;
    }
    return 0;
  }

  /// The loader has turned a table's offset into an address, unless the entries are read-only.
  template <class T>
  [[nodiscard]] const T* table(std::int64_t tag) const {
    const std::uintptr_t place = value(tag);
    return at<T>(segment_at(place) != nullptr ? place : info_.dlpi_addr + place);
  }

  const dl_phdr_info& info_;
};

/// Calls `visit(info)` for the loaded objects, oldest first, for as long as it returns true. The
/// loader holds a lock meanwhile, so `visit` must not call it.
template <class Visit>
void for_each_object(Visit visit) {
  ::dl_iterate_phdr([](dl_phdr_info* info, std::size_t,
                       void* self) { return (*static_cast<Visit*>(self))(*info) ? 0 : 1; },
                    &visit);
}

/// While this is above zero, the loader's list is left alone. That is so until our constructor has
/// run, because a sanitizer calls `dlsym` before it can take a call of `dl_iterate_phdr`. It is
/// also so during a fork and in the child, where the list's lock stays as it was at the fork.
std::atomic<int> pauses{1};
std::atomic<int> threads_in_list{0};

/// Calls `use(loads)` while the list of objects can't change, with how many have ever been loaded.
/// Does nothing during a pause.
template <class Use>
void with_list(const Use& use) {
  ++threads_in_list;
  if (pauses == 0) {
    for_each_object([&](const dl_phdr_info& first) {
      use(first.dlpi_adds);
      return false;
    });
  }
  --threads_in_list;
}

/// Calls `visit(object)` for the objects that link to the driver, among those that were loaded
/// after the first `seen`. Does nothing and returns false unless `loads` is still the total.
template <class Visit>
bool for_each_new_client(std::uint64_t seen, std::uint64_t loads, const Visit& visit) {
  bool is_current = false;
  with_list([&](std::uint64_t now) {
    is_current = now == loads;
    std::uint64_t left = 0;
    for_each_object([&](const dl_phdr_info&) { return ++left != 0; });
    for_each_object([&](const dl_phdr_info& info) {
      const loaded_object object(info);
      if (is_current && left-- <= loads - seen && object.links_to_driver()) visit(object);
      return true;
    });
  });
  return is_current;
}

/// How many objects had been loaded when their calls were last redirected.
std::atomic<std::uint64_t> loads_seen{0};

__attribute__((constructor)) void start() {
  const auto pause = [] {
    ++pauses;
    while (threads_in_list > 0) ::usleep(10);
  };
  if (::pthread_atfork(pause, [] { --pauses; }, [] { threads_in_list = 0; }) == 0) --pauses;
  redirect_linked_calls();
}

}  // namespace

void redirect_linked_calls() {
  // Another library's `dlsym` may come back to ours. The model of this variable needs no
  // allocation.
  __attribute__((tls_model("initial-exec"))) thread_local bool is_under_way = false;
  if (is_under_way) return;
  const std::uint64_t seen = loads_seen;
  std::uint64_t loads = seen;
  with_list([&](std::uint64_t now) { loads = now; });
  if (loads == seen) return;

  bool has_clients = false;
  if (!for_each_new_client(seen, loads, [&](const loaded_object&) { has_clients = true; })) return;
  if (has_clients) {
    // These lookups also wait until other threads have relocated the objects that they are loading.
    is_under_way = true;
    for_each_hook([](hook& each) {
      const void* const global = find_symbol(RTLD_DEFAULT, each.name);
      each.is_shadowed = global != each.find_drivers() && global != nullptr;
    });
    is_under_way = false;
    if (!for_each_new_client(seen, loads, [](const loaded_object& each) { each.redirect(); }))
      return;
  }
  loads_seen = loads;
}

}  // namespace run
