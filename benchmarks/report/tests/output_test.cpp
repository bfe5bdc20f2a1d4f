#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <regex>
#include <sstream>
#include <string>
#include <utility>

#include "examples.hpp"
#include "json.hpp"
#include "text.hpp"
#include "units.hpp"

namespace {

using namespace report;
using Catch::Matchers::ContainsSubstring;

/// Applies JSON's grammar backward, until one value is left or no rule fits.
bool is_json(std::string text) {
  const auto reduce = [&](const char* rule, const char* to) {
    return text != std::exchange(text, std::regex_replace(text, std::regex(rule), to));
  };
  reduce(R"("([^"\\\x00-\x1f]|\\["\\]|\\u[0-9a-f]{4})*")", "S");
  reduce(R"(null|true|false|-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?)", "V");
  reduce(R"(\s)", "");
  while (reduce(R"(\[([SV](,[SV])*)?\]|\{(S:[SV](,S:[SV])*)?\})", "V")) {
  }
  return text == "V";
}

struct printed : flawless {
  [[nodiscard]] std::string json() const {
    std::string all = report_json(machine, measured, diagnose(machine, measured));
    CAPTURE(all);
    CHECK(is_json(all));
    return all;
  }

  [[nodiscard]] std::string text() const {
    std::string all = facts_text(machine) + results_text(measured, diagnose(machine, measured));
    std::istringstream lines(all);
    for (std::string line; std::getline(lines, line);) CHECK(line.size() <= 80);
    return all;
  }
};

}  // namespace

TEST_CASE("the tests' JSON check rejects what it should") {
  for (const char* bad : {R"({"a": nan})", "[1,]", R"({"a" 1})", "[\"\n\"]", "[[1]", "[01]"}) {
    CHECK_FALSE(is_json(bad));
  }
}

TEST_CASE_METHOD(printed, "JSON has the figures in the units that its keys name") {
  set_rates(measured.own_up, 5, 40);
  set_rates(measured.first_touch, 1.25, 20);
  for (const char* part :
       {R"("raw_GBps": 1.25,)", R"("raw_us": 20000,)", R"("alone_us": 10,)",
        R"("free_bytes": 80000000000)", R"("scaled": false)", R"("id": "first_touch")"}) {
    CHECK_THAT(json(), ContainsSubstring(part));
  }
}

TEST_CASE_METHOD(printed, "JSON escapes its strings") {
  machine.gpu.name = "a \"b\"\\\n\x1f é";
  CHECK_THAT(json(), ContainsSubstring(R"("a \"b\"\\\u000a\u001f é")"));
}

TEST_CASE_METHOD(printed, "what is unknown is null in JSON, and says so in text") {
  machine = {};
  measured = {};
  measured.kernel_up.error = "no image";
  for (const std::string key :
       {"link", "quota", "gpu_node", "huge_pages", "bytes", "raw_GBps", "up", "urgent_us"}) {
    CHECK_THAT(json(), ContainsSubstring('"' + key + "\": null"));
  }
  CHECK_THAT(json(), ContainsSubstring(R"("error": "no image")"));
  CHECK_THAT(text(), ContainsSubstring("Link          unknown") &&
                         ContainsSubstring("not measured: no image") && !ContainsSubstring("nan"));
}

TEST_CASE_METHOD(printed, "a rate that is infinite or no number is null") {
  measured.own_up.raw = 0;
  measured.own_down.raw = 0;
  measured.own_down.bytes = 0;
  CHECK_THAT(json(), ContainsSubstring(R"("raw_GBps": null)"));
}

TEST_CASE_METHOD(printed, "the text says how long the user's own copy takes") {
  set_rates(measured.own_up, 5, 40);
  CHECK_THAT(text(), ContainsSubstring("5000 x 5000") &&
                         ContainsSubstring("20.0 ms with cudaMemcpy, 2.50 ms with cuferry\n"));
  measured.own_bytes = 10'000'000'000;
  CHECK_THAT(text(), ContainsSubstring("A copy of 10 GB") &&
                         ContainsSubstring("2.00 s with cudaMemcpy, 250 ms with cuferry (scaled"));
}

TEST_CASE_METHOD(printed, "the text lists the findings, or says that there are none") {
  CHECK_THAT(text(), ContainsSubstring("Nothing"));
  set_rates(measured.first_touch, 1, 20);
  CHECK_THAT(text(), ContainsSubstring("1. cudaMemcpy downloads") &&
                         ContainsSubstring("Why: Linux") && ContainsSubstring("Try: Reuse"));
}

TEST_CASE("a size is exact where that is short") {
  CHECK(size_text(800) == "800 B");
  CHECK(size_text(268'435'456) == "256 MiB");
  CHECK(size_text(100'000'000) == "100 MB");
  CHECK(size_text(1'500'000'000) == "1.50 GB");
  CHECK(size_text(1'001) == "1.00 kB");
}
