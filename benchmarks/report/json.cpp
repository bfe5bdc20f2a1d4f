#include "json.hpp"

#include <cuferry/version.h>

#include <cmath>
#include <iomanip>
#include <optional>
#include <sstream>
#include <type_traits>
#include <utility>

namespace report {
namespace {

/// A value, as its text.
class json {
 public:
  json() = default;

  json(const char* text) : json(std::string(text)) {}

  json(const std::string& text) {
    std::ostringstream out;
    for (const char c : text) {
      if (c == '"' || c == '\\') out << '\\';
      if (static_cast<unsigned char>(c) >= ' ') {
        out << c;
      } else {
        out << "\\u" << std::hex << std::setfill('0') << std::setw(4) << int{c};
      }
    }
    text_ = '"' + out.str() + '"';
  }

  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  json(Number number) {
    std::ostringstream out;
    out << std::boolalpha << number;
    if (std::isfinite(static_cast<double>(number))) text_ = out.str();
  }

  template <class T>
  json(const std::optional<T>& maybe) : json(maybe ? json(*maybe) : json()) {}

  static json array(const std::vector<json>& elements) {
    std::vector<std::string> lines;
    lines.reserve(elements.size());
    for (const json& each : elements) lines.push_back(each.text_);
    return enclose('[', lines, ']');
  }

  static json object(const std::vector<std::pair<const char*, json>>& members) {
    std::vector<std::string> lines;
    lines.reserve(members.size());
    for (const auto& [key, value] : members) lines.push_back(json(key).text_ + ": " + value.text_);
    return enclose('{', lines, '}');
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  static json enclose(char open, const std::vector<std::string>& lines, char close) {
    std::string body;
    for (const std::string& line : lines) body += (body.empty() ? "\n" : ",\n") + line;
    json whole;
    whole.text_ = open;
    for (const char c : body) whole.text_ += c == '\n' ? "\n  " : std::string(1, c);
    if (!body.empty()) whole.text_ += '\n';
    whole.text_ += close;
    return whole;
  }

  std::string text_ = "null";
};

json if_ran(const outcome& result, const json& figure) { return result.ran() ? figure : json(); }

json link_json(const std::optional<link_facts>& link) {
  if (!link) return {};
  return json::object({{"lanes", link->lanes},
                       {"max_lanes", link->max_lanes},
                       {"generation", link->generation},
                       {"max_generation", link->max_generation},
                       {"expected_GBps", link->expected_rate / 1e9}});
}

json machine_json(const facts& machine) {
  const gpu_facts& gpu = machine.gpu;
  return json::object({{"gpu", json::object({{"device", gpu.device},
                                             {"name", gpu.name},
                                             {"pci_address", gpu.pci_address},
                                             {"driver_version", gpu.driver_version},
                                             {"copy_engines", gpu.copy_engines},
                                             {"shares_host_memory", gpu.shares_host_memory},
                                             {"free_bytes", gpu.free_bytes}})},
                       {"link", link_json(machine.link)},
                       {"cpus", json::object({{"allowed", machine.cpus.allowed},
                                              {"quota", machine.cpus.quota},
                                              {"local_ranks", machine.cpus.local_ranks},
                                              {"budget", machine.cpus.budget}})},
                       {"numa", json::object({{"nodes", machine.numa.nodes},
                                              {"gpu_node", machine.numa.gpu_node},
                                              {"far_cpus", machine.numa.far_cpus}})},
                       {"huge_pages", machine.huge_pages},
                       {"available_bytes", machine.available_bytes}});
}

json copies_json(const figures& measured) {
  std::vector<json> copies;
  for (const copy_case* copy : measured.copies()) {
    copies.push_back(json::object({{"case", copy->name},
                                   {"direction", name_of(copy->towards)},
                                   {"bytes", if_ran(*copy, copy->bytes)},
                                   {"rounds", copy->rounds},
                                   {"raw_GBps", if_ran(*copy, copy->raw_rate() / 1e9)},
                                   {"cuferry_GBps", if_ran(*copy, copy->cuferry_rate() / 1e9)},
                                   {"error", copy->error}}));
  }
  return json::array(copies);
}

json own_size_json(const figures& measured) {
  const auto times = [&](const copy_case& copy) {
    return if_ran(copy,
                  json::object({{"raw_us", measured.own_seconds(copy.raw_rate()) * 1e6},
                                {"cuferry_us", measured.own_seconds(copy.cuferry_rate()) * 1e6},
                                {"scaled", copy.bytes < measured.own_bytes}}));
  };
  return json::object({{"bytes", measured.own_bytes},
                       {"up", times(measured.own_up)},
                       {"down", times(measured.own_down)}});
}

json small_copy_json(const small_copy_case& small) {
  const auto microseconds = [&](double seconds) { return if_ran(small, seconds * 1e6); };
  return json::object({{"bytes", small_copy_case::bytes},
                       {"bulk_bytes", if_ran(small, small.bulk_bytes)},
                       {"rounds", small.rounds},
                       {"alone_us", microseconds(small.alone)},
                       {"beside_upload_us", microseconds(small.beside_upload)},
                       {"behind_raw_us", microseconds(small.behind_raw)},
                       {"behind_cuferry_us", microseconds(small.behind_cuferry)},
                       {"behind_background_us", microseconds(small.behind_background)},
                       {"urgent_us", microseconds(small.urgent)},
                       {"error", small.error}});
}

json findings_json(const std::vector<finding>& findings) {
  std::vector<json> all;
  all.reserve(findings.size());
  for (const auto& [id, symptom, cause, remedy] : findings) {
    all.push_back(
        json::object({{"id", id}, {"symptom", symptom}, {"cause", cause}, {"remedy", remedy}}));
  }
  return json::array(all);
}

}  // namespace

std::string report_json(const facts& machine, const figures& measured,
                        const std::vector<finding>& findings) {
  const std::string version = std::to_string(CUFERRY_VERSION_MAJOR) + "." +
                              std::to_string(CUFERRY_VERSION_MINOR) + "." +
                              std::to_string(CUFERRY_VERSION_PATCH);
  const json whole = json::object({{"version", version},
                                   {"machine", machine_json(machine)},
                                   {"copies", copies_json(measured)},
                                   {"own_size", own_size_json(measured)},
                                   {"small_copy", small_copy_json(measured.small)},
                                   {"findings", findings_json(findings)}});
  return whole.text() + '\n';
}

}  // namespace report
