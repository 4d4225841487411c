// /tokenize and /detokenize, which take the keys of both vLLM and llama.cpp.
#pragma once

#include "runtime/model/Model.h"
#include "runtime/server/Call.h"

namespace llmc::server {

Result<OrderedJson> tokenize(std::string_view body, const Model &model, const Offer &offer);
Result<OrderedJson> detokenize(std::string_view body, const Model &model, const Offer &offer);

} // namespace llmc::server
