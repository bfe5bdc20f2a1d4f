#include "checks.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <tuple>

namespace binding {
namespace {

// These two give the exact answer, and word the error. They run only after a quick test has failed.
imported require_matching_view("cuferry._checks", "require_match");
imported require_views_apart("cuferry._checks", "require_apart");
imported number_types("cuferry._dtypes", "NUMBER_TYPES");

[[noreturn]] void reject(const std::string& message) { throw nb::value_error(message.c_str()); }

std::string attribute_text(const tensor& described, const char* attribute) {
  return nb::str(nb::handle(nb::getattr(described.to_view(), attribute))).c_str();
}

void require_index_list(const tensor& indices) {
  const std::optional<int> type = number_type_of(indices);
  if (!type || *type < CUFERRY_INT32 || *type > CUFERRY_UINT64) {
    nb::raise_type_error("%s have dtype %s, but must be integers of 32 or 64 bits",
                         indices.name.text().c_str(), attribute_text(indices, "dtype").c_str());
  }
  if (indices.axes.size() != 1 || !indices.is_contiguous_from(0) ||
      indices.data % indices.item_bytes != 0) {
    reject(indices.name.text() + " must have one axis, and be contiguous and aligned");
  }
}

void require_packed_rows(const side& rows) {
  const tensor& table = rows.elements;
  if (table.axes.empty()) reject(table.name.text() + " has no axis, so it has no rows");
  if (rows.indices) require_index_list(*rows.indices);
  const auto [count, pitch] = table.axes.front();
  const bool ascend = count < 2 || pitch >= static_cast<std::ptrdiff_t>(table.bytes_from(1));
  if (table.bytes() == 0 || (ascend && table.is_contiguous_from(1))) return;
  reject("a copy by index needs rows that are contiguous and lie in ascending order, but " +
         table.name.text() + " has byte strides " + attribute_text(table, "strides"));
}

/// A view that has the shape of what is copied. Only its description may be used.
nb::object copied_part(const side& given) {
  tensor part = given.elements;
  if (given.indices) part.axes.front().extent = given.extent(0);
  return part.to_view();
}

bool have_one_shape(const side& src, const side& dst) {
  if (src.elements.axes.size() != dst.elements.axes.size()) return false;
  for (std::size_t i = 0; i < src.elements.axes.size(); ++i) {
    if (src.extent(i) != dst.extent(i)) return false;
  }
  return true;
}

/// Calls `function(tensor, is_written)` for each tensor that `require_apart` covers.
template <class Function>
void for_each_use(const std::vector<copy_pair>& pairs, Function function) {
  for (const copy_pair& pair : pairs) {
    const side& src = pair.src;
    const side& dst = pair.dst;
    // The library checks that no row of such a table is both read and written.
    const bool within_one_table = src.indices && dst.indices && src.elements.bytes() != 0 &&
                                  dst.elements.bytes() != 0 &&
                                  src.elements.bounds() == dst.elements.bounds();
    pair.for_each_tensor([&](const tensor& each) {
      const bool skipped = each.bytes() == 0 || (within_one_table && &each == &src.elements);
      if (!skipped) function(each, &each == &dst.elements);
    });
  }
}

bool any_destination_within_other_bounds(const std::vector<copy_pair>& pairs) {
  std::vector<std::tuple<address, address, bool>> spans;
  spans.reserve(2 * pairs.size());
  for_each_use(pairs, [&](const tensor& each, bool is_written) {
    const auto [low, high] = each.bounds();
    spans.emplace_back(low, high, is_written);
  });
  std::sort(spans.begin(), spans.end());
  address used_up_to = 0;
  address written_up_to = 0;
  for (const auto& [low, high, is_written] : spans) {
    if (low < (is_written ? used_up_to : written_up_to)) return true;
    used_up_to = std::max(used_up_to, high);
    if (is_written) written_up_to = std::max(written_up_to, high);
  }
  return false;
}

template <class Index>
void require_in_range(const tensor& indices, std::size_t rows) {
  const auto* const first = static_cast<const Index*>(pointer(indices.data));
  const Index* const last = first + indices.axes.front().extent;
  // A negative index becomes a huge one.
  const Index* const bad = std::find_if(
      first, last, [&](Index index) { return static_cast<std::uint64_t>(index) >= rows; });
  if (bad == last) return;
  throw nb::index_error((indices.name.text() + " hold " + std::to_string(*bad) + " at position " +
                         std::to_string(bad - first) + ", but the table has " +
                         std::to_string(rows) + " rows")
                            .c_str());
}

}  // namespace

void require_distinct_elements(const tensor& dst) {
  if (dst.bytes() == 0 || dst.is_contiguous_from(0)) return;
  std::vector<axis> ascending = dst.axes;
  for (axis& each : ascending) each.stride = std::abs(each.stride);
  std::sort(ascending.begin(), ascending.end(),
            [](const axis& a, const axis& b) { return a.stride < b.stride; });
  std::size_t reach = dst.item_bytes;
  for (const auto& [extent, stride] : ascending) {
    const auto step = static_cast<std::size_t>(stride);
    if (extent > 1 && step < reach) {
      reject("the elements of " + dst.name.text() + " may overlap each other: it has shape " +
             attribute_text(dst, "shape") + " and byte strides " + attribute_text(dst, "strides"));
    }
    reach += (extent - 1) * step;
  }
}

void require_match(const copy_pair& pair, bool converts) {
  const auto& [src, dst] = pair;
  if (pair.has_indices()) {
    require_packed_rows(src);
    require_packed_rows(dst);
  }
  const bool may_differ = converts && !pair.has_indices() && pair.leader() != nullptr;
  const nb::object& dtype = may_differ ? dst.elements.dtype : src.elements.dtype;
  if (have_one_shape(src, dst) && dtype.is(dst.elements.dtype)) return;
  const nb::object view = copied_part(src);
  require_matching_view(view.attr("name"), view.attr("shape"), dtype, copied_part(dst));
}

void require_apart(const std::vector<copy_pair>& pairs) {
  if (!any_destination_within_other_bounds(pairs)) return;
  nb::list sources;
  nb::list destinations;
  for_each_use(pairs, [&](const tensor& each, bool is_written) {
    (is_written ? destinations : sources).append(each.to_view());
  });
  require_views_apart(sources, destinations);
}

void require_indices_in_range(const side& picked) {
  if (!picked.indices || !picked.indices->on_host()) return;
  const tensor& indices = *picked.indices;
  const std::size_t rows = picked.elements.axes.front().extent;
  const std::optional<int> type = number_type_of(indices);
  if (type == CUFERRY_INT32) require_in_range<std::int32_t>(indices, rows);
  if (type == CUFERRY_UINT32) require_in_range<std::uint32_t>(indices, rows);
  if (type == CUFERRY_INT64) require_in_range<std::int64_t>(indices, rows);
  if (type == CUFERRY_UINT64) require_in_range<std::uint64_t>(indices, rows);
}

std::optional<int> number_type_of(const tensor& numbers) {
  const nb::object type = number_types.get().attr("get")(numbers.dtype);
  return type.is_none() ? std::nullopt : std::optional(nb::cast<int>(type));
}

}  // namespace binding
