#include "compiler/Import/Source/Curl.h"

#include <dlfcn.h>

namespace llmc {
namespace {

// From 7.85, libcurl keeps credentials from a redirect to another host, port or scheme, and has the
// header and protocol options that we use.
constexpr unsigned kOldestVersion = 0x075500;

Result<Curl> load() {
  void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return fail("downloading needs libcurl.so.4 (on Debian and Ubuntu, the package libcurl4)");
  const auto bind = [&]<typename Function>(Function *&function, const char *name) {
    function = reinterpret_cast<Function *>(dlsym(library, name));
    return function != nullptr;
  };
  Curl curl{};
  decltype(&curl_version_info) versionInfo = nullptr;
  if (bind(versionInfo, "curl_version_info") &&
      versionInfo(CURLVERSION_FIRST)->version_num >= kOldestVersion &&
      bind(curl.init, "curl_easy_init") && bind(curl.cleanup, "curl_easy_cleanup") &&
      bind(curl.setOption, "curl_easy_setopt") && bind(curl.getInfo, "curl_easy_getinfo") &&
      bind(curl.nextHeader, "curl_easy_nextheader") && bind(curl.perform, "curl_easy_perform") &&
      bind(curl.reset, "curl_easy_reset") && bind(curl.describe, "curl_easy_strerror"))
    return curl;
  return fail("downloading needs libcurl 7.85 or later, and this system's is older");
}

} // namespace

const Result<Curl> &loadCurl() {
  static const Result<Curl> curl = load();
  return curl;
}

} // namespace llmc
