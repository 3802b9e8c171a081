// Requests to the hub. Redirects are followed here rather than by libcurl, because the hub describes a
// file in the headers of the redirect to it.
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

// A failure that another attempt might not meet.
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
  std::string location;                        // of a redirect, as a whole URL

  std::string header(const std::string& name) const;  // empty if there is none
  // How long the server asks to be left alone: by Retry-After, or by the RateLimit header of a 429.
  std::optional<std::chrono::seconds> retry_after() const;
};

// The token goes only to the scheme, host and port of the endpoint. Paths start at the endpoint.
class HttpClient {
 public:
  using BodySink = std::function<void(const Response& response, std::string_view piece)>;

  explicit HttpClient(const Settings& settings);

  // Stops at a redirect that describes a linked file.
  Response head(const std::string& path);
  // Asks for the bytes from `offset` on. Only the body of a status 200 or 206 reaches `sink`, which may
  // throw.
  Response get(const std::string& path, std::uint64_t offset, const BodySink& sink);

  // The endpoint without any password in it, for messages.
  const std::string& host() const { return host_; }

 private:
  Response follow(const std::string& path, std::uint64_t offset, const BodySink* sink);
  Response request(const std::string& url, std::uint64_t offset, const BodySink* sink);

  Settings settings_;
  std::string origin_;
  std::string host_;
  std::unique_ptr<void, void (*)(void*)> curl_;  // kept, so that requests share connections
};

}  // namespace kinglet::cli::hub
