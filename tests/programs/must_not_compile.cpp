// Compiles as it is. Each macro adds one misuse, whose message CTest looks for.

#include <cuferry/copy.hpp>

#ifdef DIFFERENT_RANKS
#include <cuda/std/mdspan>
#elif defined(POINTER_TO_ENTRIES)
#include <cuferry/file.hpp>
#endif

#include <string>
#include <vector>

// NOLINTNEXTLINE(misc-use-internal-linkage)
void misuse(std::vector<float>& floats, const std::vector<float>& constant) {
  cuferry::copy(constant, floats);
#ifdef DIFFERENT_TYPES
  std::vector<int> ints;
  cuferry::copy(floats, ints);
#elif defined(NOT_BITWISE)
  std::vector<std::string> strings;
  cuferry::copy(strings, strings);
#elif defined(READ_ONLY)
  cuferry::copy(floats, constant);
#elif defined(TEMPORARY_SOURCE)
  cuferry::copy_async(std::vector<float>(3), floats, {}).detach();
#elif defined(TEMPORARY_DESTINATION)
  cuferry::copy_async(floats, std::vector<float>(3), {}).detach();
#elif defined(DIFFERENT_RANKS)
  cuferry::copy(cuda::std::mdspan(constant.data(), 2, 3), floats);
#elif defined(POINTER_TO_ENTRIES)
  std::vector<cuferry::file_entry> entries;
  cuferry::write_file("model", entries.data(), entries.size());
#endif
}
