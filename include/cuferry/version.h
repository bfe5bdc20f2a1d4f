#pragma once

// NOLINTBEGIN(modernize-macro-to-enum)
#define CUFERRY_VERSION_MAJOR 0
#define CUFERRY_VERSION_MINOR 1
#define CUFERRY_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)

/// The version as one number, in which 1.2.3 is 10203.
#define CUFERRY_VERSION \
  (CUFERRY_VERSION_MAJOR * 10000 + CUFERRY_VERSION_MINOR * 100 + CUFERRY_VERSION_PATCH)
