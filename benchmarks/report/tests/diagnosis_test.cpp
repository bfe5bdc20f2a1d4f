#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <string>

#include "diagnosis.hpp"
#include "examples.hpp"

namespace {

using namespace report;
using Catch::Matchers::ContainsSubstring;

struct diagnosed : flawless {
  [[nodiscard]] std::string ids() const {
    std::string all;
    for (const finding& each : diagnose(machine, measured)) {
      all += (all.empty() ? "" : " ") + each.id;
    }
    return all;
  }

  [[nodiscard]] finding the(const std::string& id) const {
    const auto all = diagnose(machine, measured);
    const auto found =
        std::find_if(all.begin(), all.end(), [&](const finding& each) { return each.id == id; });
    CAPTURE(id, ids());
    REQUIRE(found != all.end());
    return *found;
  }
};

}  // namespace

TEST_CASE_METHOD(diagnosed, "facts alone are no finding") {
  machine.cpus = {2, 1, 1, 1};
  machine.numa.far_cpus = 2;
  machine.huge_pages = "never";
  machine.gpu.copy_engines = 1;
  machine.link = link_facts{16, 16, 1, 5, 55e9};
  CHECK(ids().empty());
}

TEST_CASE_METHOD(diagnosed, "cases that didn't run are no finding") {
  machine.link = link_facts{8, 16, 3, 5, 27e9};
  measured = {};
  CHECK(ids().empty());
  set_rates(measured.pageable_up, 1, 1);
  set_rates(measured.first_touch, 1, 1);
  CHECK(ids().empty());
}

TEST_CASE_METHOD(diagnosed, "missing lanes count unless the copies disprove them") {
  machine.link = link_facts{8, 16, 5, 5, 27e9};
  CHECK(ids().empty());
  set_rates(measured.pinned_up, 25, 25);
  CHECK_THAT(the("narrow_link").cause, ContainsSubstring("8 of the GPU's 16 lanes"));
}

TEST_CASE_METHOD(diagnosed, "a slow link gets only a cause that fits") {
  set_rates(measured.pinned_down, 25, 25);
  CHECK_THAT(the("slow_link").symptom, ContainsSubstring("downloads run at 25.0 GB/s"));

  machine.link = link_facts{16, 16, 1, 5, 55e9};
  CHECK_THAT(the("slow_link").cause, ContainsSubstring("Unknown"));
  machine.numa.far_cpus = 8;
  CHECK_THAT(the("slow_link_numa").remedy, ContainsSubstring("--membind=1"));
  machine.link = link_facts{16, 16, 4, 5, 55e9};
  CHECK_THAT(the("slow_link_generation").cause, ContainsSubstring("at PCIe 4"));
  machine.link.reset();
  CHECK(ids().empty());
}

TEST_CASE_METHOD(diagnosed, "cuferry is the remedy for pageable memory only where it helps") {
  set_rates(measured.pageable_up, 5, 48);
  set_rates(measured.pageable_down, 9, 49);
  CHECK(ids() == "pageable_memory");
  CHECK_THAT(the("pageable_memory").symptom, ContainsSubstring("uploads at 5.00 GB/s"));
  CHECK_THAT(the("pageable_memory").remedy, ContainsSubstring("memcpy, which reaches 48.0 GB/s"));
  set_rates(measured.pageable_up, 5, 5.1);
  CHECK_THAT(the("pageable_memory").remedy, ContainsSubstring("Reuse pinned memory"));
}

TEST_CASE_METHOD(diagnosed, "slow staging is traced to what limits it") {
  set_rates(measured.pageable_up, 5, 12);
  CHECK_THAT(the("slow_staging").cause, ContainsSubstring("Unknown"));
  machine.numa.far_cpus = 16;
  CHECK_THAT(the("slow_staging_numa").cause, ContainsSubstring("16 of this process's 16 CPUs"));
  machine.cpus = {2, 4, 1, 2};
  CHECK_THAT(the("few_cpus").cause, ContainsSubstring("2 CPUs to run on"));
  machine.cpus = {16, 1, 1, 1};
  CHECK_THAT(the("few_cpus").cause, ContainsSubstring("1 CPU under the cgroup's quota"));
  machine.cpus = {16, {}, 8, 2};
  CHECK_THAT(the("few_cpus").cause, ContainsSubstring("among 8 ranks"));
  measured.fallback = "no luck";
  CHECK(ids() == "pageable_memory fallback");
  CHECK_THAT(the("fallback").cause, ContainsSubstring("no luck"));
}

TEST_CASE_METHOD(diagnosed, "staging isn't blamed on a GPU that reaches ordinary memory") {
  machine.gpu.shares_host_memory = true;
  set_rates(measured.pageable_up, 20, 20);
  CHECK(ids() == "pageable_memory");
  CHECK_THAT(the("pageable_memory").cause, ContainsSubstring("Unknown"));
}

TEST_CASE_METHOD(diagnosed, "advice on first touches follows the state of huge pages") {
  set_rates(measured.first_touch, 1, 20);
  CHECK_THAT(the("first_touch").remedy,
             ContainsSubstring("20.0 GB/s") && ContainsSubstring(".huge_pages()"));
  machine.huge_pages = "never";
  CHECK_THAT(the("first_touch").cause, ContainsSubstring("Huge pages are off"));
  machine.huge_pages.reset();
  set_rates(measured.first_touch, 1, 1);
  CHECK(the("first_touch").remedy == "Reuse the destination.");
}

TEST_CASE_METHOD(diagnosed, "a kernel is slow below half of DMA's rate") {
  set_rates(measured.kernel_down, 50, 30);
  CHECK(ids().empty());
  set_rates(measured.kernel_down, 50, 3.5);
  CHECK_THAT(the("slow_kernel").symptom, ContainsSubstring("downloads at 3.50 GB/s"));
}

TEST_CASE_METHOD(diagnosed, "a blocked small copy is offered the remedies that worked") {
  measured.small.behind_raw = 4e-3;
  CHECK_THAT(the("blocked_small_copy").remedy,
             ContainsSubstring(".urgent() (20.0 us") && ContainsSubstring(".background()"));
  measured.small.urgent = 4e-3;
  CHECK_THAT(the("blocked_small_copy").remedy, !ContainsSubstring(".urgent()"));
  measured.small.behind_background = 3e-3;
  CHECK_THAT(the("blocked_small_copy").remedy, !ContainsSubstring("cuferry"));
}

TEST_CASE_METHOD(diagnosed, "contending directions are blamed on a lone copy engine only") {
  measured.small.beside_upload = 4e-3;
  CHECK_THAT(the("directions_contend").cause, ContainsSubstring("Unknown"));
  machine.gpu.copy_engines = 1;
  CHECK_THAT(the("directions_contend").cause, ContainsSubstring("share one"));
}

TEST_CASE_METHOD(diagnosed, "wrong bytes come first") {
  measured.wrong_bytes = true;
  set_rates(measured.first_touch, 1, 20);
  CHECK(ids() == "wrong_bytes first_touch");
}
