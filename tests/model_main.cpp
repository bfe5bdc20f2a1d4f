#include <cuferry/engine.hpp>
#include <cuferry/kernels.hpp>

#include <catch2/catch_session.hpp>

#include "model/model.hpp"
#include "support/buffers.hpp"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  Catch::Session session;
  if (const int status = session.applyCommandLine(argc, argv); status != 0) return status;
  model::settings().seed = session.configData().rngSeed;
  cuferry::enable_kernels();
  // Loading the kernels waits for the device, so it must come before any test holds a stream.
  support::load_default_kernels();
  return session.run();
}
