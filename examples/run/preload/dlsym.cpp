// Stands in front of `dlsym`, through which the CUDA runtime and many others find the driver.

#include <dlfcn.h>

#include "hook.hpp"
#include "linked_calls.hpp"

/// What `dlsym` does next. It is returned in two registers.
struct lookup_outcome {  // NOLINT(misc-use-internal-linkage): the assembly needs the function
  void* result;
  run::dlsym_function forward_to;  ///< Unless it is null, `dlsym` jumps there instead.
};

extern "C" __attribute__((used)) lookup_outcome cuferry_run_look_up(void* handle,
                                                                    const char* name) {
  // A program that has loaded a library looks up what it wants from it next.
  run::redirect_linked_calls();
  // Only another interposing library asks for the next definition, and it means just that.
  run::hook* const ours = handle != RTLD_NEXT ? run::hook_named(name) : nullptr;
  if (ours != nullptr && ours->replaces(run::find_symbol(handle, name))) {
    return {ours->replacement(), nullptr};
  }
  return {nullptr, run::next_dlsym()};
}

// `RTLD_NEXT` and `RTLD_DEFAULT` depend on the caller, whom glibc knows by the return address. So
// the real `dlsym` must be reached by a jump, which C++ can't promise.
#ifdef __x86_64__
__asm__(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call cuferry_run_look_up
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  test %rdx, %rdx
  jz 1f
  jmp *%rdx
1:
  ret
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
#elif defined(__aarch64__)
__asm__(R"(
  .pushsection .text
  .balign 4
  .globl dlsym
  .type dlsym, %function
dlsym:
  .cfi_startproc
  hint 34  // A landing pad, where branch targets are checked.
  stp x29, x30, [sp, -32]!
  .cfi_def_cfa_offset 32
  .cfi_offset 29, -32
  .cfi_offset 30, -24
  stp x0, x1, [sp, 16]
  bl cuferry_run_look_up
  mov x16, x1
  cbz x16, 1f
  ldp x0, x1, [sp, 16]
1:
  ldp x29, x30, [sp], 32
  .cfi_restore 29
  .cfi_restore 30
  .cfi_def_cfa_offset 0
  cbz x16, 2f
  br x16
2:
  ret
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
#else
#error "cuferry-run is written for x86-64 and aarch64"
#endif
