#include "tools/cli/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <new>

#include "base/strings.h"
#include "tools/cli/terminal/interrupt.h"

namespace kinglet::cli::hub {
namespace {

constexpr int kMaxRedirects = 10;

// "https://host:443", or empty unless `url` is a well-formed HTTP or HTTPS one.
std::string origin_of(const std::string& url, unsigned port_flags = CURLU_DEFAULT_PORT) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (!parsed || curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return {};
  const auto part = [&](CURLUPart which, unsigned flags) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, flags);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return lower_case(text == nullptr ? "" : text);
  };
  const std::string scheme = part(CURLUPART_SCHEME, 0);
  if (scheme != "http" && scheme != "https") return {};
  const std::string port = part(CURLUPART_PORT, port_flags);
  return fmt::format("{}://{}{}{}", scheme, part(CURLUPART_HOST, 0), port.empty() ? "" : ":", port);
}

// One request in flight. Exceptions must not unwind through libcurl, so they are stored in `thrown`.
struct Transfer {
  CURL* curl = nullptr;
  const HttpClient::BodySink* sink = nullptr;
  Response response{};
  std::exception_ptr thrown{};

  void on_header(std::string_view line) {
    if (line.starts_with("HTTP/")) response.headers.clear();  // those of a proxy or an interim response
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    response.headers[lower_case(line.substr(0, colon))] = trim(line.substr(colon + 1), " \t\r\n");
  }

  void on_body(std::string_view chunk) {
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
    if (sink != nullptr && (response.status == 200 || response.status == 206)) (*sink)(response, chunk);
  }
};

template <void (Transfer::*Handler)(std::string_view)>
std::size_t curl_callback(char* data, std::size_t /*one*/, std::size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    (transfer.*Handler)({data, size});
    return size;
  } catch (...) {
    transfer.thrown = std::current_exception();
    return 0;
  }
}

int stop_if_interrupted(void* /*context*/, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_put*/,
                        curl_off_t /*put*/) {
  return interrupted() ? 1 : 0;
}

[[noreturn]] void fail_with_curl(CURLcode code, const std::string& host) {
  fail_if_interrupted();
  const char* cause = curl_easy_strerror(code);
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      fail(ErrorCode::kUnsupported, "cannot trust {} ({}). Set REQUESTS_CA_BUNDLE to your certificates.",
           host, cause);
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
      throw TransientFailure(fmt::format("the connection to {} was cut", host));
    case CURLE_OPERATION_TIMEDOUT:
      throw TransientFailure(fmt::format("{} did not answer in time", host));
    default:
      throw TransientFailure(fmt::format("cannot reach {} ({})", host, cause));
  }
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

std::optional<std::chrono::seconds> Response::retry_after() const {
  std::string value = header("retry-after");
  if (const std::time_t date = curl_getdate(value.c_str(), nullptr);
      date > 0 && value.find(':') != value.npos) {
    const std::time_t sent = curl_getdate(header("date").c_str(), nullptr);  // our clock may be wrong
    return std::chrono::seconds(std::max<std::time_t>(date - (sent > 0 ? sent : std::time(nullptr)), 0));
  }
  const std::string limit = header("ratelimit");  // "resolvers";r=0;t=55
  if (const std::size_t at = limit.find("t="); value.empty() && status == 429 && at != limit.npos)
    value = limit.substr(at + 2);
  if (value.empty() || std::isdigit(static_cast<unsigned char>(value.front())) == 0) return std::nullopt;
  return std::chrono::seconds(std::strtoll(value.c_str(), nullptr, 10));
}

HttpClient::HttpClient(const Settings& settings)
    : settings_(settings),
      origin_(origin_of(settings.endpoint)),
      host_(origin_of(settings.endpoint, 0)),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) throw std::bad_alloc();
  if (origin_.empty()) fail(ErrorCode::kInvalidArgument, "HF_ENDPOINT must be an https:// or http:// URL");
  if (!std::ranges::all_of(settings.token, [](unsigned char c) { return c > ' ' && c < 0x7F; })) {
    fail(ErrorCode::kInvalidArgument,
         "the hub token has a space or a character that no token has. Check HF_TOKEN and the token file.");
  }
}

Response HttpClient::follow_redirects(const std::string& path, std::uint64_t offset, const BodySink* sink) {
  std::string url = settings_.endpoint + path;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Response response = request(url, offset, sink);
    if (response.location.empty()) return response;
    if (sink == nullptr && response.headers.contains("x-linked-etag")) return response;
    const std::string target = origin_of(response.location);
    if (target.empty() || (origin_.starts_with("https:") && !target.starts_with("https:"))) {
      fail(ErrorCode::kDamaged, "{} redirects to an address that is not HTTPS. Check HF_ENDPOINT.", host_);
    }
    url = response.location;
  }
  fail(ErrorCode::kDamaged, "{} redirects more than {} times. Check HF_ENDPOINT.", host_, kMaxRedirects);
}

Response HttpClient::request(const std::string& url, std::uint64_t offset, const BodySink* sink) {
  fail_if_interrupted();
  CURL* curl = curl_.get();
  Transfer transfer{.curl = curl, .sink = sink};
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "kinglet");
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, curl_callback<&Transfer::on_header>);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, curl_callback<&Transfer::on_body>);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, stop_if_interrupted);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");  // lengths and ranges must be the file's own
  if (!settings_.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.ca_file.c_str());
  if (!settings_.ca_folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, settings_.ca_folder.c_str());
  if (!settings_.token.empty() && origin_of(url) == origin_) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }
  if (sink == nullptr) {
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, static_cast<long>(settings_.metadata_timeout.count()));
  } else {
    const auto timeout_seconds = static_cast<long>(settings_.download_timeout.count());
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    if (offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", offset).c_str());
  }

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  if (code != CURLE_OK) fail_with_curl(code, origin_of(url, 0));
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  char* location = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
  if (location != nullptr) transfer.response.location = location;
  return std::move(transfer.response);
}

}  // namespace kinglet::cli::hub
