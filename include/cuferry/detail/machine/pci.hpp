#pragma once

#include <cuferry/detail/common/text.hpp>
#include <cuferry/detail/machine/small_file.hpp>

#include <cctype>
#include <optional>
#include <string>

CUFERRY_DETAIL_BEGIN

/// What Linux tells of a PCI device.
class pci_device {
 public:
  /// `id` is an address such as "0000:9B:00.0".
  CUFERRY_COLD explicit pci_device(const std::string& id, const std::string& root = "")
      : folder_(text("%s/sys/bus/pci/devices/", root.c_str())) {
    for (const char c : id)
      folder_ += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }

  /// -1 if the system doesn't tell.
  [[nodiscard]] int numa_node() const { return static_cast<int>(number("numa_node")); }

  /// The bytes a second that DMA should reach, if the system tells.
  [[nodiscard]] std::optional<double> link_rate() const {
    // Not the current speed, which drops while the device idles.
    const long long gigatransfers = number("max_link_speed");
    const long long lanes = number("current_link_width");
    // Anything less is a virtual machine's placeholder.
    if (gigatransfers < 8 || lanes < 2 || lanes > 32) return std::nullopt;
    constexpr double payload_share = 0.86;
    return static_cast<double>(gigatransfers * lanes) / 8 * payload_share * 1e9;
  }

 private:
  [[nodiscard]] long long number(const char* name) const {
    return read_number(text("%s/%s", folder_.c_str(), name));
  }

  std::string folder_;
};

CUFERRY_DETAIL_END
