// What a hub's refusal means.
#pragma once

#include "compiler/Import/Source/Http.h"

namespace llmc {

/// The cause and what to do about it, then the hub's own reason if it gives one. That reason is
/// cut short, and holds neither a control character nor the token.
Status explainRefusal(const HttpResponse &response, const HttpClient::Settings &hub,
                      std::string_view repository);

} // namespace llmc
