// The OpenAI-compatible server.
#pragma once

#include "runtime/model/Model.h"
#include "runtime/server/Access.h"
#include "runtime/server/Call.h"

namespace llmc::server {

struct ServerSettings {
  Offer offer;
  Access access;
  int64_t mostOpen = 1024; ///< Sequences that run or wait.
};

/// For rank 0. The calling thread runs the steps and nothing else, until `http` has drained. Fails
/// if the device does. Nothing of any request is logged.
Status serve(Model &model, std::unique_ptr<HttpServer> http, const ServerSettings &settings);

} // namespace llmc::server
