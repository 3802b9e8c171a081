// A libcurl HTTP client for the Hugging Face Hub. It follows redirects itself, because the hub puts a file's
// metadata in the headers of the redirect.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "tools/cli/hub/settings.h"

namespace kinglet::cli::hub {

// A failure that is worth retrying.
class TransientFailure : public Failure {
 public:
  explicit TransientFailure(const std::string& message, bool rate_limit = false,
                            std::optional<std::chrono::seconds> wait = {})
      : Failure(ErrorCode::kIo, message), is_rate_limit(rate_limit), retry_after(wait) {}

  bool is_rate_limit;
  std::optional<std::chrono::seconds> retry_after;
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  // names in lower case
  std::string location;                        // a redirect's absolute URL

  std::string header(const std::string& name) const;  // empty if there is none
  // The delay that the server asks for, in Retry-After or in the RateLimit header of a 429.
  std::optional<std::chrono::seconds> retry_after() const;
};

// The token is sent only to the endpoint's scheme, host and port. Paths are relative to the endpoint.
class HttpClient {
 public:
  using BodySink = std::function<void(const Response& response, std::string_view chunk)>;

  explicit HttpClient(const Settings& settings);

  // Stops at a redirect with X-Linked-Etag, which holds a large file's metadata.
  Response head(const std::string& path) { return follow_redirects(path, 0, nullptr); }
  // Asks for the bytes from `offset` on. Only the body of a status 200 or 206 reaches `sink`, which may
  // throw.
  Response get(const std::string& path, std::uint64_t offset, const BodySink& sink) {
    return follow_redirects(path, offset, &sink);
  }

  // The endpoint without any password in it, for messages.
  const std::string& host() const { return host_; }

 private:
  Response follow_redirects(const std::string& path, std::uint64_t offset, const BodySink* sink);
  Response request(const std::string& url, std::uint64_t offset, const BodySink* sink);

  Settings settings_;
  std::string origin_;
  std::string host_;
  std::unique_ptr<void, void (*)(void*)> curl_;  // kept, so that requests share connections
};

}  // namespace kinglet::cli::hub
