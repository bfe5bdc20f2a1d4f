#pragma once

#include <cstddef>

namespace run {

/// A smaller block may not hold a single aligned huge page.
inline constexpr std::size_t least_huge_block = std::size_t{4} << 20;

/// While it lives, a download's destination gets huge pages, which are filled and freed sooner than
/// small ones. It acts only where the system gives huge pages on request, and only on memory of
/// glibc's `malloc`: the whole of a block that is mapped by itself, or new pages of the main heap.
///
/// The program's memory use doesn't grow by that. The download touches every page anyway, and the
/// advice is withdrawn before `realloc` could extend it to more. Withdrawing it also cancels any
/// advice that the program gave for that range. On other memory, advice would split a mapping for
/// good, and the program's own `mremap` of it would fail.
class huge_page_advice {
 public:
  huge_page_advice(void* data, std::size_t bytes);
  huge_page_advice(const huge_page_advice&) = delete;
  huge_page_advice& operator=(const huge_page_advice&) = delete;
  ~huge_page_advice();

 private:
  void* start_ = nullptr;
  std::size_t length_ = 0;  // Zero if no advice was given.
};

}  // namespace run
