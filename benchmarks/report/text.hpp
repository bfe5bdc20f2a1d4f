#pragma once

// The report for people, in 80 columns.

#include <string>
#include <vector>

#include "diagnosis.hpp"

namespace report {

/// The part that is known before anything is measured.
std::string facts_text(const facts& machine);

std::string results_text(const figures& measured, const std::vector<finding>& findings);

}  // namespace report
