#include "tools/cli/hub/etag.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/strings.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"

namespace kinglet::cli::hub {
namespace {

constexpr std::size_t kChunkBytes = 256 << 10;

// The hash of `prefix` followed by the file, in hexadecimal.
std::string digest(const EVP_MD* algorithm, const std::string& prefix, const InputFile& file) {
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail(ErrorCode::kInternal, "OpenSSL cannot hash {}", file.name());
  };
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(context && EVP_DigestInit_ex(context.get(), algorithm, nullptr) == 1);
  check(EVP_DigestUpdate(context.get(), prefix.data(), prefix.size()) == 1);
  ProgressBar bar("Checking the download");
  std::vector<std::byte> chunk;
  for (std::uint64_t offset = 0; offset < file.size(); offset += chunk.size()) {
    fail_if_interrupted();
    bar.show(static_cast<double>(offset) / static_cast<double>(file.size()));
    chunk.resize(std::min<std::uint64_t>(kChunkBytes, file.size() - offset));
    file.read(offset, chunk);
    check(EVP_DigestUpdate(context.get(), chunk.data(), chunk.size()) == 1);
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  check(EVP_DigestFinal_ex(context.get(), bytes.data(), &size) == 1);
  std::string hex;
  for (const unsigned byte : std::span(bytes).first(size)) hex += fmt::format("{:02x}", byte);
  return hex;
}

}  // namespace

bool matches_etag(const std::filesystem::path& path, const std::string& etag) {
  const std::string hash = lower_case(etag);
  if (hash.find_first_not_of("0123456789abcdef") != std::string::npos) return true;
  const InputFile file(path);
  if (hash.size() == 64) return digest(EVP_sha256(), "", file) == hash;
  if (hash.size() != 40) return true;
  // Some mirrors send the SHA-1 of the bare contents.
  return digest(EVP_sha1(), fmt::format("blob {}", file.size()) + '\0', file) == hash ||
         digest(EVP_sha1(), "", file) == hash;
}

}  // namespace kinglet::cli::hub
