#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <string>
#include <vector>

#include "arguments.hpp"

namespace {

using Catch::Matchers::EndsWith;

report::arguments parse(std::vector<std::string> words) {
  words.insert(words.begin(), "cuferry-report");
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return report::parse_arguments(static_cast<int>(words.size()), pointers.data());
}

}  // namespace

TEST_CASE("without arguments, the report is text about device 0 and the example array") {
  const auto given = parse({});
  CHECK(given.device == 0);
  CHECK(given.own_bytes == 100'000'000);
  CHECK_FALSE((given.json || given.help));
}

TEST_CASE("options have long and short forms") {
  for (const auto& given : {parse({"--device", "3", "--size=2kB", "--json", "--help"}),
                            parse({"-d3", "-s", "2kB", "-jh"})}) {
    CHECK(given.device == 3);
    CHECK(given.own_bytes == 2000);
    CHECK((given.json && given.help));
  }
}

TEST_CASE("a size has a decimal or a binary unit, or none") {
  CHECK(parse({"-s", "800"}).own_bytes == 800);
  CHECK(parse({"-s", "64KiB"}).own_bytes == 65'536);
  CHECK(parse({"-s", "1.5 gb"}).own_bytes == 1'500'000'000);
  CHECK(parse({"-s", "2e6"}).own_bytes == 2'000'000);
}

TEST_CASE("a bad size is named") {
  const std::string word =
      GENERATE("", "0", "-1", "0.1", "MB", "4M", "5000x5000", "1 MB more", "nan", "1e30", "1,5GB");
  CHECK_THROWS_WITH(parse({"--size", word}), EndsWith("not '" + word + "'"));
}

TEST_CASE("a bad device is named") {
  const std::string word = GENERATE("", "-1", "1x", "first", "99999999999");
  CHECK_THROWS_WITH(parse({"--device", word}), EndsWith("not '" + word + "'"));
}

TEST_CASE("a word that makes no sense is named") {
  CHECK_THROWS_WITH(parse({"--json", "--fast"}), "unknown option '--fast'");
  CHECK_THROWS_WITH(parse({"-xj"}), "unknown option '-xj'");
  CHECK_THROWS_WITH(parse({"-j", "--device"}), "a value is missing after '--device'");
  CHECK_THROWS_WITH(parse({"1", "--json"}), "unexpected argument '1'");
}
