#include "text.hpp"

#include <iomanip>
#include <sstream>

#include "arguments.hpp"
#include "units.hpp"

namespace report {
namespace {

using std::to_string;

/// `text`, wrapped in a column to the right of `label`, which is padded to `indent`.
std::string paragraph(const std::string& label, std::size_t indent, const std::string& text) {
  constexpr std::size_t width = 80;
  std::string done;
  std::string line = label;
  line.resize(indent, ' ');
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (line.size() > indent && line.size() + 1 + word.size() > width) {
      done += line + '\n';
      line.assign(indent, ' ');
    }
    line += (line.size() > indent ? " " : "") + word;
  }
  return done + line + '\n';
}

std::string link_text(const std::optional<link_facts>& link) {
  if (!link) return "unknown: Linux gives no believable figures, as in many virtual machines";
  std::string text = "Linux reports x" + to_string(link->lanes);
  if (link->max_lanes && *link->max_lanes != link->lanes) {
    text += " of x" + to_string(*link->max_lanes);
  }
  if (link->max_generation) text += ", up to PCIe " + to_string(*link->max_generation);
  return text + ", good for about " + rate_text(link->expected_rate) + " each way";
}

std::string cpus_text(const cpu_facts& cpus) {
  return count_text(cpus.budget, "CPU") + " (" + to_string(cpus.allowed) + " allowed, " +
         (cpus.quota ? "a quota of " + to_string(*cpus.quota) : "no quota") + ", " +
         count_text(cpus.local_ranks, "rank") + ")";
}

std::string numa_text(const numa_facts& numa) {
  if (!numa.nodes) return "unknown";
  std::string text = count_text(*numa.nodes, "node");
  if (*numa.nodes == 1) return text;
  if (!numa.gpu_node) return text + "; the GPU's is unknown";
  text += "; the GPU is on node " + to_string(*numa.gpu_node);
  if (numa.far_cpus) text += ", with " + count_text(*numa.far_cpus, "allowed CPU") + " elsewhere";
  return text;
}

constexpr int label_width = 38;

std::string row(const std::string& label, const std::vector<std::string>& cells) {
  std::ostringstream out;
  out << std::left << std::setw(label_width) << label << std::right;
  for (const std::string& cell : cells) out << std::setw(10) << cell;
  return out.str() + '\n';
}

std::string not_run(const std::string& label, const outcome& result) {
  return paragraph(label, label_width, "not measured: " + result.error.value_or("unknown"));
}

std::string copy_row(const std::string& name, const copy_case& copy) {
  const std::string label = "  " + name + ", " + name_of(copy.towards);
  if (!copy.ran()) return not_run(label, copy);
  return row(label,
             {size_text(copy.bytes), number_text(copy.raw_rate() / 1e9),
              number_text(copy.cuferry_rate() / 1e9), number_text(copy.raw / copy.cuferry) + "x"});
}

std::string rates_text(const figures& measured) {
  return row("Rates in GB/s; up is to the GPU", {"size", "raw", "cuferry", "speed-up"}) +
         copy_row("Pinned memory (the link)", measured.pinned_up) +
         copy_row("Pinned memory (the link)", measured.pinned_down) +
         copy_row("Ordinary (pageable) memory", measured.pageable_up) +
         copy_row("Ordinary (pageable) memory", measured.pageable_down) +
         copy_row("New memory (first touch)", measured.first_touch) +
         copy_row("A kernel against raw DMA", measured.kernel_up) +
         copy_row("A kernel against raw DMA", measured.kernel_down);
}

std::string small_copy_text(const small_copy_case& small) {
  const std::string title = "A download of " + size_text(small_copy_case::bytes);
  if (!small.ran()) return not_run(title, small);
  const auto line = [&](const char* label, double raw, const std::vector<std::string>& more = {}) {
    std::vector<std::string> cells{size_text(small.bulk_bytes), time_text(raw)};
    cells.insert(cells.end(), more.begin(), more.end());
    return row(label, cells);
  };
  const auto remedy = [&](const char* label, double seconds) {
    return line(label, small.behind_raw,
                {time_text(seconds), number_text(small.behind_raw / seconds) + "x"});
  };
  return row(title, {"bulk", "raw", "cuferry", "speed-up"}) +
         row("  Alone", {"", time_text(small.alone)}) +
         line("  Beside a bulk upload", small.beside_upload) +
         remedy("  Behind a bulk download", small.behind_cuferry) +
         remedy("  The same, with .background() bulk", small.behind_background) +
         remedy("  As .urgent(), behind raw bulk", small.urgent);
}

std::string own_size_text(const figures& measured) {
  const std::string size = size_text(measured.own_bytes);
  const auto line = [&](const char* label, const copy_case& copy) {
    if (!copy.ran()) return not_run(label, copy);
    return paragraph(
        label, 16,
        time_text(measured.own_seconds(copy.raw_rate())) + " with cudaMemcpy, " +
            time_text(measured.own_seconds(copy.cuferry_rate())) + " with cuferry" +
            (copy.bytes < measured.own_bytes ? " (scaled from " + size_text(copy.bytes) + ")"
                                             : ""));
  };
  return (measured.own_bytes == example_bytes ? "A 5000 x 5000 array of floats (" + size + ")"
                                              : "A copy of " + size) +
         " in ordinary memory takes\n" + line("  To the GPU", measured.own_up) +
         line("  From the GPU", measured.own_down);
}

std::string findings_text(const std::vector<finding>& findings) {
  if (findings.empty()) return "Nothing that could be compared is slow here.\n";
  std::string text = "What is slow here\n";
  int number = 0;
  for (const finding& each : findings) {
    text += '\n' + paragraph(to_string(++number) + ".", 3, each.symptom) +
            paragraph("   Why:", 8, each.cause) + paragraph("   Try:", 8, each.remedy);
  }
  return text;
}

}  // namespace

std::string facts_text(const facts& machine) {
  const gpu_facts& gpu = machine.gpu;
  const auto fact = [](const char* label, const std::string& text) {
    return paragraph(label, 14, text);
  };
  return fact("GPU", gpu.name + " (device " + to_string(gpu.device) + ", " + gpu.pci_address +
                         "), driver for CUDA " + to_string(gpu.driver_version / 1000) + "." +
                         to_string(gpu.driver_version % 1000 / 10)) +
         fact("Link", link_text(machine.link)) + fact("Copy engines", to_string(gpu.copy_engines)) +
         fact("CPU budget", cpus_text(machine.cpus)) + fact("NUMA", numa_text(machine.numa)) +
         fact("Huge pages", machine.huge_pages.value_or("unknown")) +
         fact("Free memory",
              size_text(machine.available_bytes) + " on the host, " + size_text(gpu.free_bytes) +
                  " on the GPU" +
                  (gpu.shares_host_memory ? ", which also reaches the host's" : "")) +
         '\n';
}

std::string results_text(const figures& measured, const std::vector<finding>& findings) {
  return rates_text(measured) + '\n' + small_copy_text(measured.small) + '\n' +
         paragraph("", 0,
                   "Raw is CUDA's own copy and a sync. Figures are medians of the time until the "
                   "bytes have arrived, without allocation or CUDA's start.") +
         '\n' + own_size_text(measured) + '\n' + findings_text(findings);
}

}  // namespace report
