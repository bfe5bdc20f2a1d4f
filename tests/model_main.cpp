#include <catch2/catch_session.hpp>

#include "model/model.hpp"

int main(int argc, char** argv) {
  Catch::Session session;
  if (const int status = session.applyCommandLine(argc, argv); status != 0) return status;
  model::settings().seed = session.configData().rngSeed;
  return session.run();
}
