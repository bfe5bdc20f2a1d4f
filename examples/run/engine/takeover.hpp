#pragma once

// Carries out a call through cuferry's C API.

#include "../request.hpp"
#include "../settings.hpp"

namespace run {

/// Sets up cuferry's default engines, and tells whether that went well.
bool configure_engines(const settings& chosen);

/// On return, pageable sources are finished with, and pageable destinations are filled. Unless the
/// call `may_block`, its last bytes may still be on their way to the device.
///
/// False if it has failed. Nothing touches the memory then, and no copy changes its own source, so
/// the driver can do the whole call again.
bool copy_with_cuferry(const request& call, bool may_block);

}  // namespace run
