#pragma once

// What Linux tells of the mount that holds an open file.

#include <cuferry/detail/common/text.hpp>
#include <cuferry/detail/machine/small_file.hpp>

#include <sys/vfs.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>

CUFERRY_DETAIL_BEGIN

/// The number that the mount has in `/proc/self/mountinfo`, or -1 if the system doesn't tell.
inline long mount_id(int file) {
  const std::string facts = read_text(text("/proc/self/fdinfo/%d", file));
  const std::string key = "mnt_id:";
  const std::size_t found = facts.find(key);
  if (found == std::string::npos) return -1;
  return std::strtol(facts.c_str() + found + key.size(), nullptr, 10);
}

/// Whether the file system that is mounted as `id` has an option such as "local_lock=none".
inline bool has_mount_option(long id, const std::string& option, const std::string& root = "") {
  bool found = false;
  for_each_line(root + "/proc/self/mountinfo", [&](const char* line) {
    const char* const options = std::strrchr(line, ' ');
    if (options == nullptr || std::strtol(line, nullptr, 10) != id) return;
    found = text(",%s,", options + 1).find("," + option + ",") != std::string::npos;
  });
  return found;
}

/// Whether a record lock in `directory` is known to exclude every other user of its file system.
/// On some network and FUSE mounts, locks succeed but never leave the host.
inline bool locks_reach_every_host(int directory) {
  struct statfs found{};
  if (::fstatfs(directory, &found) != 0) return false;
  switch (static_cast<std::uint32_t>(found.f_type)) {
    case 0x0000ef53:  // ext4
    case 0x58465342:  // XFS
    case 0x9123683e:  // Btrfs
    case 0x2fc12fc1:  // ZFS
    case 0x01021994:  // tmpfs
    case 0x794c7630:  // overlayfs
    case 0x00c36400:  // CephFS
    case 0x47504653:  // GPFS
      return true;
    case 0x00006969:  // NFS, where "local_lock=flock" leaves record locks with the server
      return has_mount_option(mount_id(directory), "local_lock=none") ||
             has_mount_option(mount_id(directory), "local_lock=flock");
    case 0x0bd00bd0:  // Lustre
      return has_mount_option(mount_id(directory), "flock");
    default:
      return false;
  }
}

CUFERRY_DETAIL_END
