#include "totals.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <string>

namespace run {
namespace {

struct size_range {
  std::size_t least;
  const char* name;
};

constexpr std::array<size_range, 6> size_ranges{{{0, "< 4 KiB"},
                                                 {4U << 10, "4 to 64 KiB"},
                                                 {64U << 10, "64 KiB to 1 MiB"},
                                                 {1U << 20, "1 to 16 MiB"},
                                                 {16U << 20, "16 to 256 MiB"},
                                                 {256U << 20, ">= 256 MiB"}}};

const size_range& range_of(std::size_t bytes) {
  return *std::find_if(size_ranges.rbegin(), size_ranges.rend(),
                       [&](const size_range& each) { return each.least <= bytes; });
}

const char* name_of(direction way) {
  constexpr std::array names{"upload", "download", "on_device", "on_host", "mixed"};
  return names.at(static_cast<std::size_t>(way));
}

const char* name_of(memory_kind kind) {
  constexpr std::array names{"pageable", "pinned", "managed", "device", "array", "other"};
  return names.at(static_cast<std::size_t>(kind));
}

const char* name_of(verdict who) {
  constexpr std::array names{"cuferry",    "not_pageable",  "small", "off",     "captured",
                             "would_wait", "other_context", "mixed", "unusual", "failed"};
  return names.at(static_cast<std::size_t>(who));
}

bool is_host(memory_kind kind) {
  return kind == memory_kind::pageable || kind == memory_kind::pinned;
}

/// `value` with `decimals` digits after a point. `printf` would follow the program's locale.
std::string decimal(double value, int decimals) {
  std::array<char, 64> text{};
  char* const end =
      std::to_chars(text.begin(), text.end() - 1, value, std::chars_format::fixed, decimals).ptr;
  return {text.data(), end};
}

std::string rate_of(const tally& row, double unit, int decimals, const char* if_untimed) {
  if (row.seconds <= 0) return if_untimed;
  return decimal(static_cast<double>(row.timed_bytes) / row.seconds / unit, decimals);
}

/// The program's name, with a question mark for each byte that JSON would have to escape.
std::string program_name() {
  std::string name = program_invocation_short_name;
  std::replace_if(
      name.begin(), name.end(),
      [](unsigned char each) { return each < ' ' || each > '~' || each == '"' || each == '\\'; },
      '?');
  return name;
}

std::pair<direction, memory_kind> classify(const piece& part) {
  const memory_kind dst = memory_of(part.dst).kind;
  const memory_kind src = memory_of(part.src).kind;
  direction way = is_host(src) ? direction::upload : direction::on_device;
  if (is_host(dst)) way = is_host(src) ? direction::on_host : direction::download;
  const bool names_dst = src == memory_kind::device || (is_host(src) && dst != memory_kind::device);
  return {way, names_dst ? dst : src};
}

}  // namespace

std::pair<direction, memory_kind> classify(const request& call) {
  auto all = classify(call.piece_at(call.call, 0));
  for (std::size_t i = 1; i < call.count; ++i) {
    const auto [way, memory] = classify(call.piece_at(call.call, i));
    if (way != all.first) all.first = direction::mixed;
    if (memory != all.second) all.second = memory_kind::unknown;
  }
  return all;
}

std::size_t least_bytes_for(std::size_t bytes) { return range_of(bytes).least; }

std::string as_table(const totals& rows) {
  std::string table = "cuferry-run: the copies of " + program_name() + ", process " +
                      std::to_string(::getpid()) + '\n';
  const auto add_line = [&](const auto&... cells) {
    std::array<char, 256> line{};
    std::snprintf(line.data(), line.size(), "%-9s %-8s %-15s %7s %10s %10s %6s %11s  %s\n",
                  std::string(cells).c_str()...);
    table += line.data();
  };
  add_line("direction", "memory", "size", "calls", "MB", "ms", "GB/s", "ms in calls", "done by");
  std::uint64_t untimed = 0;
  for (const auto& [kind, row] : rows) {
    const std::string by = kind.who == verdict::cuferry ? "" : "driver: ";
    add_line(name_of(kind.way), name_of(kind.memory), range_of(kind.least_bytes).name,
             std::to_string(row.calls), decimal(static_cast<double>(row.bytes) / 1e6, 3),
             decimal(row.seconds * 1e3, 3), rate_of(row, 1e9, 2, "-"),
             decimal(row.seconds_in_calls * 1e3, 3), by + name_of(kind.who));
    untimed += row.calls - row.timed_calls;
  }
  if (untimed == 0) return table;
  return table +
         "Calls that were not timed, which ms and GB/s leave out: " + std::to_string(untimed) +
         '\n';
}

std::string as_json(const totals& rows) {
  const auto quoted = [](const std::string& text) { return '"' + text + '"'; };
  std::string json = R"({"program": )" + quoted(program_name()) + R"(, "pid": )" +
                     std::to_string(::getpid()) + R"(, "copies": [)";
  for (const auto& [kind, row] : rows) {
    json += json.back() == '[' ? "\n  {" : ",\n  {";
    const auto add = [&](const char* key, const std::string& value) {
      json += (json.back() == '{' ? "" : ", ") + quoted(key) + ": " + value;
    };
    const bool is_ours = kind.who == verdict::cuferry;
    add("direction", quoted(name_of(kind.way)));
    add("memory", quoted(name_of(kind.memory)));
    add("least_bytes", std::to_string(kind.least_bytes));
    add("by", quoted(is_ours ? "cuferry" : "driver"));
    add("reason", is_ours ? "null" : quoted(name_of(kind.who)));
    add("calls", std::to_string(row.calls));
    add("bytes", std::to_string(row.bytes));
    add("timed_calls", std::to_string(row.timed_calls));
    add("seconds", decimal(row.seconds, 9));
    add("bytes_per_second", rate_of(row, 1, 0, "null"));
    add("seconds_in_calls", decimal(row.seconds_in_calls, 9));
    json += '}';
  }
  return json + "\n]}\n";
}

}  // namespace run
