#pragma once

#include <string>
#include <vector>

#include "diagnosis.hpp"

namespace report {

/// The report for programs. Every key is always there, and what is unknown is null.
std::string report_json(const facts& machine, const figures& measured,
                        const std::vector<finding>& findings);

}  // namespace report
