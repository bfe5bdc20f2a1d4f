#include "support/numbers.hpp"

#include <cuferry/detail/cpu/convert.hpp>

#include <catch2/catch_test_macros.hpp>

#include <cfenv>
#include <cstddef>
#include <cstring>
#include <vector>

namespace {

using support::number_type;
using host_loop = void (*)(std::byte*, const std::byte*, std::size_t);

/// Rounds downward and, where the CPU can, flushes subnormal numbers to zero.
template <class Action>
void in_hostile_mode(const Action& action) {
  std::fenv_t usual;
  std::fegetenv(&usual);
  std::fesetround(FE_DOWNWARD);
#ifdef __x86_64__
  _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
  action();
  const int left = std::fegetround();
  std::fesetenv(&usual);
  CHECK(left == FE_DOWNWARD);
}

void check_pair(const number_type& to, const number_type& from, host_loop portable,
                host_loop vectorised) {
  CAPTURE(to.size, to.is_signed, to.fraction_bits, from.size, from.is_signed, from.fraction_bits);
  const auto& before = support::hard_numbers(from);
  const std::size_t count = before.size() / from.size;
  std::vector<std::byte> one(count * to.size);
  std::vector<std::byte> other(one.size());
  in_hostile_mode([&] {
    portable(one.data(), before.data(), count);
    vectorised(other.data(), before.data(), count);
  });
  CHECK(support::first_misconverted(to, one.data(), from, before.data(), count) == -1);
  CHECK(std::memcmp(one.data(), other.data(), one.size()) == 0);
}

}  // namespace

TEST_CASE("every pair of types rounds to nearest even and saturates, whatever the CPU's mode") {
  support::for_each_type_pair([](auto to, auto from) {
    using To = decltype(to);
    using From = decltype(from);
    if constexpr (!std::is_same_v<To, From>) {
      check_pair(support::type_of<To>, support::type_of<From>,
                 cuferry::detail::convert_portably<To, From>,
                 cuferry::detail::convert_on_host<To, From>);
    }
  });
}

TEST_CASE("conversions give the values that the formats' definitions do") {
  using cuferry::detail::bits_of;
  using cuferry::detail::convert_bits;
  CHECK(convert_bits<__half, float>(bits_of(65519.0F)) == 0x7bff);
  CHECK(convert_bits<__half, float>(bits_of(65520.0F)) == 0x7c00);
  CHECK(convert_bits<__half, double>(bits_of(0x1p-25)) == 0);
  CHECK(convert_bits<__half, double>(bits_of(0x1.0000000000001p-25)) == 1);
  CHECK(convert_bits<__nv_bfloat16, float>(0x3f808000) == 0x3f80);
  CHECK(convert_bits<__nv_bfloat16, float>(0x3f818000) == 0x3f82);
  CHECK(convert_bits<__nv_bfloat16, float>(0x7f800001) == 0x7fc0);
  CHECK(convert_bits<std::uint8_t, float>(bits_of(2.5F)) == 2);
  CHECK(convert_bits<std::uint8_t, float>(bits_of(255.5F)) == 255);
  CHECK(convert_bits<std::int8_t, int>(-200) == -128);
  CHECK(convert_bits<std::int64_t, double>(bits_of(0x1p63)) == INT64_MAX);
}
