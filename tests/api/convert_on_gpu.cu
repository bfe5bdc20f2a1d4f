#include <cuferry/cuferry.cuh>

#include "convert_test.cpp"  // NOLINT(bugprone-suspicious-include)

namespace {

void check_on_both_sides(const converter& convert) {
  const auto& before = hard_numbers(convert.from);
  const std::size_t count = before.size() / convert.from.size;
  const buffer src(memory::device, before.size());
  const buffer dst(memory::device, count * convert.to.size);
  cuferry::copy(before, src);
  convert.start(form::blocking, dst.data(), src.data(), count, {}).wait();
  std::vector<std::byte> on_host(dst.size());
  convert.start(form::blocking, on_host.data(), const_cast<std::byte*>(before.data()), count, {})
      .wait();

  const number_type& to = convert.to;
  const number_type& from = convert.from;
  CAPTURE(to.size, to.is_signed, to.fraction_bits, from.size, from.is_signed, from.fraction_bits);
  CHECK(first_misconverted(to, on_host.data(), from, before.data(), count) == -1);
  CHECK((contents(dst) == on_host));
}

}  // namespace

TEST_CASE("the GPU and the CPU give the same bits for every pair of types", "[all_pairs]") {
  for_each_type_pair([](auto to, auto from) {
    check_on_both_sides(converter_for<decltype(to), decltype(from)>());
  });
}
