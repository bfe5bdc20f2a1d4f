#pragma once

// What a new file inherits from the one that it replaces.

#include <cuferry/detail/common/arithmetic.hpp>
#include <cuferry/detail/disk/descriptor.hpp>

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

CUFERRY_DETAIL_BEGIN

/// Linux's limit both on an extended attribute and on the list of a file's attributes.
inline constexpr std::size_t max_attribute_bytes = 64 * kib;

/// Empty if the file lacks that extended attribute, or the process may not read it.
inline std::optional<std::string> read_attribute(const std::string& path, const char* name) {
  std::string value(max_attribute_bytes, '\0');
  const ssize_t size = ::getxattr(path.c_str(), name, value.data(), value.size());
  if (size < 0) return std::nullopt;
  value.resize(static_cast<std::size_t>(size));
  return value;
}

/// Whether the new file should inherit an extended attribute. Those that it doesn't are a file
/// system's own records, or vouch for the old contents, as capabilities and signatures do.
inline bool outlasts_contents(std::string_view name) {
  return name.substr(0, 5) == "user." || name == "security.selinux" || name == "security.SMACK64" ||
         name == "system.nfs4_acl";
}

/// Copies the old file's extended attributes to `file`, except those that the process may not read
/// or set.
inline void inherit_extended_attributes(const file_label& label, int file,
                                        const std::string& old_path) {
  if (::listxattr(old_path.c_str(), nullptr, 0) <= 0) return;
  std::string names(max_attribute_bytes, '\0');
  const ssize_t size = ::listxattr(old_path.c_str(), names.data(), names.size());
  for (const char* name = names.data(); name - names.data() < size; name += std::strlen(name) + 1) {
    const auto value = outlasts_contents(name) ? read_attribute(old_path, name) : std::nullopt;
    if (!value || ::fsetxattr(file, name, value->data(), value->size(), 0) == 0) continue;
    label.check(errno == EPERM || errno == EACCES || errno == ENOTSUP || errno == EINVAL,
                "keeping the extended attributes of");
  }
}

/// Gives `file` the owner, group, mode and access control list of the file at `old_path`, whose
/// status is `old`. Where the owner or the group can't be kept, the new one gains no rights.
inline void inherit_permissions(const file_label& label, int file, const std::string& old_path,
                                const struct stat& old) {
  constexpr const char* doing = "keeping the permissions of";
  mode_t mode = old.st_mode & ALLPERMS;
  const bool group_set = ::fchown(file, old.st_uid, old.st_gid) == 0 ||
                         ::fchown(file, static_cast<uid_t>(-1), old.st_gid) == 0;
  // If the group can't be kept, the new group gets no right that other users didn't have.
  if (!group_set) mode &= ~mode_t{S_IRWXG} | (mode & S_IRWXO) << 3;

  constexpr const char* acl = "system.posix_acl_access";
  if (const auto list = read_attribute(old_path, acl)) {
    label.check(::fsetxattr(file, acl, list->data(), list->size(), 0) == 0, doing);
  } else {
    ::fremovexattr(file, acl);
  }

  struct stat now{};
  label.check(::fstat(file, &now) == 0, doing);
  // Under another owner or group, the set-ID bits would let anybody run the file with the saver's
  // rights.
  if (now.st_uid != old.st_uid || now.st_gid != old.st_gid) mode &= ~mode_t{S_ISUID | S_ISGID};
  // The mode is set only if it differs. A file system without permissions refuses `fchmod`, but
  // there both files already have the same mode.
  if ((now.st_mode & ALLPERMS) != mode) label.check(::fchmod(file, mode) == 0, doing);
}

CUFERRY_DETAIL_END
