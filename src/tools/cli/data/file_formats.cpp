#include "tools/cli/data/file_formats.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/strings.h"

namespace kinglet::cli {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view name;
  std::string_view extensions;  // each with its dot, and a space after it
  std::string_view signature;   // magic bytes at the start, or empty
  std::string_view remedy;
};

constexpr std::string_view kSaveAsText = "Save it as plain text";
constexpr std::string_view kSaveAsCsv = "Save it as CSV";
constexpr std::string_view kExport = "Export it as JSON lines or CSV";
constexpr std::string_view kUnpack = "Unpack it first";
constexpr std::string_view kMarkup =
    "Save it as plain text, or to learn the markup too, give it as the \"text\" of a JSON record";

constexpr Format kFormats[] = {
    {"an RTF document", ".rtf .rtfd ", "{\\rtf", kSaveAsText},
    {"a PDF document", ".pdf ", "%PDF-", kSaveAsText},
    {"a Word document (DOCX)", ".docx ", "", kSaveAsText},
    {"an OpenDocument text (ODT)", ".odt ", "", kSaveAsText},
    {"a Pages document", ".pages ", "", kSaveAsText},
    {"an EPUB book", ".epub ", "", kSaveAsText},
    {"a presentation", ".pptx .odp ", "", kSaveAsText},
    {"an Excel workbook (XLSX)", ".xlsx .xlsm ", "", kSaveAsCsv},
    {"a spreadsheet", ".ods .numbers ", "", kSaveAsCsv},
    {"a Word or Excel file (DOC or XLS)", "", "\xD0\xCF\x11\xE0", "Save it as plain text or CSV"},
    {"a Parquet file", ".parquet ", "PAR1\x15", kExport},
    {"an Arrow file", ".arrow .feather ", "ARROW1\0"sv, kExport},
    {"an Arrow stream", "", "\xFF\xFF\xFF\xFF", kExport},
    {"an SQLite database", ".sqlite ", "SQLite format 3\0"sv, kExport},
    {"a Python pickle", ".pkl .pickle ", "\x80\x04", kExport},
    {"a YAML file", ".yaml .yml ", "", kExport},
    {"a Jupyter notebook", ".ipynb ", "", kSaveAsText},
    {"a ZIP archive, as DOCX and XLSX files are", ".zip ", "PK\x03\x04",
     "Unpack it, or save it as plain text or CSV"},
    {"compressed with gzip", ".gz .tgz ", "\x1F\x8B", kUnpack},
    {"compressed with Zstandard", ".zst ", "\x28\xB5\x2F\xFD", kUnpack},
    {"compressed with xz", ".xz ", "\xFD\x37zXZ", kUnpack},
    {"compressed with bzip2", ".bz2 ", "BZh91AY", kUnpack},
    {"a tar archive", ".tar ", "", kUnpack},
    {"a PNG image", "", "\x89PNG", "Give text"},
    {"a JPEG image", "", "\xFF\xD8\xFF", "Give text"},
    {"an HTML page", ".html .htm .xhtml .mht .mhtml ", "<!doctype html", kMarkup},
    {"an HTML page", "", "<html", kMarkup},
    {"an XML file", ".xml ", "<?xml", kMarkup},
    {"mail with its headers and encodings", ".eml .mbox ", "", kSaveAsText},
    {"a Git LFS pointer, and not the data", "", "version https://git-lfs", "Run `git lfs pull`"},
};

[[noreturn]] void refuse(const std::string& path, const Format& format) {
  fail(ErrorCode::kUnsupported, "{} is {}, which Kinglet does not read. {}.", path, format.name,
       format.remedy);
}

}  // namespace

void refuse_by_extension(const std::string& path) {
  const std::string extension = lower_case(std::filesystem::path(path).extension().string());
  if (extension.empty()) return;
  for (const Format& format : kFormats) {
    if (format.extensions.find(extension + ' ') != std::string_view::npos) refuse(path, format);
  }
}

void refuse_by_content(std::string_view bytes, const std::string& path) {
  constexpr std::size_t kLongestSignature = 32;
  bytes.remove_prefix(bom_size(bytes));
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  const std::string start = lower_case(bytes.substr(0, kLongestSignature));
  for (const Format& format : kFormats) {
    if (!format.signature.empty() && start.starts_with(lower_case(format.signature))) refuse(path, format);
  }
}

}  // namespace kinglet::cli
