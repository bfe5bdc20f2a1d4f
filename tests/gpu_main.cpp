#include <cuferry/engine.hpp>
#include <cuferry/kernels.hpp>

#include <catch2/catch_session.hpp>

#include "support/buffers.hpp"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (!support::has_gpu()) return support::exit_code_without_gpu();
  cuferry::enable_kernels();
  // Loading the kernels waits for the device, so it must come before any test holds a stream.
  support::load_default_kernels();
  return Catch::Session().run(argc, argv);
}
