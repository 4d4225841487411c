// libcurl, loaded when a download first needs it. It brings some thirty libraries with it, which
// every other command would otherwise have to find and map.
#pragma once

#include "runtime/base/Status.h"

#include <curl/curl.h>

namespace llmc {

struct Curl {
  decltype(&curl_easy_init) init;
  decltype(&curl_easy_cleanup) cleanup;
  decltype(&curl_easy_setopt) setOption;
  decltype(&curl_easy_getinfo) getInfo;
  decltype(&curl_easy_nextheader) nextHeader;
  decltype(&curl_easy_perform) perform;
  decltype(&curl_easy_reset) reset;
  decltype(&curl_easy_strerror) describe;
};

/// Thread-safe. Gives the same answer each time.
const Result<Curl> &loadCurl();

} // namespace llmc
