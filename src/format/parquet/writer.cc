#include "format/parquet/writer.h"

#include <absl/strings/ascii.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <deque>
#include <filesystem>

#include "base/files/destination_path.h"
#include "base/files/output_file.h"
#include "base/progress.h"
#include "base/random.h"
#include "format/json/json.h"
#include "format/parquet/batch.h"
#include "format/parquet/module_link.h"

namespace sonde::parquet_file {
namespace {

using parquet_wire::Head;
using parquet_wire::Message;

// When all tables together hold this many bytes, the largest batch is sent, and becomes a row group.
constexpr size_t kMostHeld = size_t{32} << 20;

// Escapes the text as Hive does. Hadoop allows no colon in a path, and ignores names that begin with a dot or
// an underscore.
std::string folder_name(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string name;
  for (const char c : text) {
    if (name.size() >= kLongest) break;
    const bool is_plain = absl::ascii_isalnum(c) || (!name.empty() && (c == '.' || c == '_' || c == '-'));
    name += is_plain ? std::string{c} : fmt::format("%{:02X}", static_cast<uint8_t>(c));
  }
  return name.empty() ? "unnamed" : name;
}

Result<void> make_folder(const std::string& path) {
  const DestinationPath place = TRY(DestinationPath::find(path));
  if (::mkdirat(place.folder.get(), place.name.c_str(), 0777) != 0 && errno != EEXIST)
    return os_error(errno, "cannot create {}", path);
  if (std::error_code ignored; !std::filesystem::is_directory(path, ignored))
    return os_error(ENOTDIR, "cannot put a dataset in {}", path);
  return {};
}

class Dataset {
 public:
  Dataset(std::string folder, const std::string& host, unsigned mode)
      : folder_(std::move(folder)), partition_("host=" + folder_name(host)), mode_(mode) {}

  // A tracepoint's folder is named without its subsystem, which saved text lacks, unless that name is taken.
  std::string place_for(const RowType& type) {
    std::string name{type.short_name()};
    if (const auto [owner, is_new] = owners_.try_emplace(name, type.name); owner->second != type.name)
      name = type.name;
    std::ranges::replace(name, ':', '.');
    return folder_ + '/' + folder_name(name);
  }

  Result<std::unique_ptr<Sink>> create(const std::string& place) const {
    // Each file holds two descriptors until the end, and a kernel has thousands of events.
    if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < files.rlim_max) {
      files.rlim_cur = files.rlim_max;
      ::setrlimit(RLIMIT_NOFILE, &files);
    }
    TRY(make_folder(place));
    TRY(make_folder(place + '/' + partition_));
    return create_output_file(fmt::format("{}/{}/part-{}.parquet", place, partition_, random_hex(8)), mode_);
  }

 private:
  std::string folder_;
  std::string partition_;
  unsigned mode_;
  std::map<std::string, std::string> owners_;  // For each short name, the full name that took it first.
};

class Writer final : public RowSink {
 public:
  Writer(std::unique_ptr<Sink> file, std::optional<Dataset> dataset)
      : file_(std::move(file)), dataset_(std::move(dataset)) {}

  Result<void> start(const Options& options) {
    module_path_ = TRY(find_module());
    TRY(start_module());
    if (!options.is_live) return {};
    // Whether the module works must be known before the run.
    TRY(send(Message::end, 0, {""}));
    TRY(std::exchange(module_, nullptr)->finish());
    Result<Fd> spool = sonde::open_file(options.spool_folder, O_TMPFILE | O_RDWR, 0600);
    std::error_code ignored;
    spool_ =
        spool
            ? spool.take()
            : TRY(sonde::open_file(std::filesystem::temp_directory_path(ignored), O_TMPFILE | O_RDWR, 0600));
    return {};
  }

  void add(const Row& row) override {
    if (row.type != latest_.first) latest_ = {row.type, table_for(*row.type)};
    if (latest_.second == nullptr || !status_) {
      if (row.type != &gap_type()) ++left_out_;
      return;
    }
    held_ += latest_.second->batch.add(row);
    if (held_ < kMostHeld) return;
    status_ = send_rows(
        *std::ranges::max_element(tables_, {}, [](const Table& table) { return table.batch.bytes(); }));
  }

  bool failed() const override { return !status_; }

  Result<void> finish(RunFacts& run) override {
    static const RowType empty{"none", {}, {.time = true, .task = true}};
    TRY(status_);
    if (tables_.empty())
      run.notes.emplace_back(dataset_ ? "there are no rows, so no file was added" : "the file has no rows");
    if (tables_.empty() && !dataset_) table_for(empty);
    if (left_out_ != 0)
      run.notes.push_back(fmt::format("the file holds only {}, and lacks {} of other types; {}",
                                      tables_.front().type.name, counted(left_out_, "event"), kForAll));
    for (Table& table : tables_) TRY(send_rows(table));
    TRY(send(Message::end, 0, {run_facts_to_json(run)}));
    if (spool_) TRY(replay_spool());
    TRY(module_->finish());
    for (Table& table : tables_) {
      if (table.out) TRY(std::exchange(table.out, nullptr)->finish());
    }
    return {};
  }

 private:
  static constexpr std::string_view kForAll = "-o FOLDER --format parquet writes them all";

  struct Table {
    uint32_t number;
    RowType type;
    Batch batch;
    std::string place;
    std::unique_ptr<Sink> out;
  };

  Result<void> start_module() {
    module_ =
        TRY(ModuleLink::start(module_path_, [this](uint32_t number, std::string_view bytes) -> Result<void> {
          Table& table = tables_.at(number);
          if (!table.out) table.out = TRY(dataset_.value().create(table.place));
          table.out->write(bytes);
          return table.out->failed() ? table.out->finish() : Result<void>{};
        }));
    return {};
  }

  Table* table_for(const RowType& type) {
    const auto [known, is_new] = by_type_.try_emplace(&type);
    if (!is_new || !status_ || (!dataset_ && &type == &gap_type())) return known->second;
    if (const auto same = std::ranges::find(tables_, type, &Table::type); same != tables_.end()) {
      known->second = &*same;
      return known->second;
    }
    if (!dataset_ && !tables_.empty()) {
      if (!spool_)
        status_ =
            error("a Parquet file holds one type of event, and here are {} and {}; -e picks one, and {}",
                  tables_.front().type.name, type.name, kForAll);
      return nullptr;
    }
    Table& table = tables_.emplace_back(Table{static_cast<uint32_t>(tables_.size()), type, Batch{type},
                                              dataset_ ? dataset_->place_for(type) : "", std::move(file_)});
    std::vector<std::string> texts;
    for (const Column& column : table.batch.columns())
      texts.insert(texts.end(),
                   {column.name, {static_cast<char>(column.type), static_cast<char>(column.form)}});
    status_ = send(Message::table, table.number, {texts.begin(), texts.end()});
    known->second = &table;
    return &table;
  }

  Result<void> send_rows(Table& table) {
    if (table.batch.rows() != 0) TRY(send(Message::rows, table.number, table.batch.pieces()));
    held_ -= table.batch.bytes();
    table.batch.clear();
    return {};
  }

  Result<void> send(Message message, uint32_t table, const std::vector<std::string_view>& pieces) {
    constexpr size_t kSmall = 4096;
    const auto put = [&](std::string_view bytes) {
      return spool_ ? write_all(spool_.get(), bytes, "a temporary file of events") : module_->send(bytes);
    };
    Head head{message, table, 0};
    for (const std::string_view piece : pieces)
      head.size += sizeof(uint64_t) + parquet_wire::padded(piece.size());
    std::string small{reinterpret_cast<const char*>(&head), sizeof head};
    for (const std::string_view piece : pieces) {
      const uint64_t size = piece.size();
      small.append(reinterpret_cast<const char*>(&size), sizeof size);
      if (size < kSmall) {
        small += piece;
      } else {
        TRY(put(std::exchange(small, {})));
        TRY(put(piece));
      }
      small.append(parquet_wire::padded(size) - size, '\0');
    }
    return put(small);
  }

  Result<void> replay_spool() {
    TRY(start_module());
    const off_t size = ::lseek(spool_.get(), 0, SEEK_END);
    std::string block(size_t{1} << 20, '\0');
    for (off_t done = 0; done < size;) {
      const ssize_t got = ::pread(spool_.get(), block.data(), block.size(), done);
      if (got <= 0) return os_error(errno, "cannot read a temporary file of events");
      TRY(module_->send({block.data(), static_cast<size_t>(got)}));
      done += got;
      Progress::reach(static_cast<uint64_t>(done), static_cast<uint64_t>(size));
    }
    return {};
  }

  std::unique_ptr<Sink> file_;
  std::optional<Dataset> dataset_;
  std::string module_path_;
  std::unique_ptr<ModuleLink> module_;
  Fd spool_;
  std::deque<Table> tables_;
  absl::flat_hash_map<const RowType*, Table*> by_type_;
  std::pair<const RowType*, Table*> latest_;
  size_t held_ = 0;
  uint64_t left_out_ = 0;
  Result<void> status_;
};

Result<std::unique_ptr<RowSink>> started(std::unique_ptr<Writer> writer, const Options& options) {
  TRY(writer->start(options));
  return std::unique_ptr<RowSink>{std::move(writer)};
}

}  // namespace

Result<std::unique_ptr<RowSink>> open_file(std::unique_ptr<Sink> out, const Options& options) {
  return started(std::make_unique<Writer>(std::move(out), std::nullopt), options);
}

Result<std::unique_ptr<RowSink>> open_dataset(const std::string& folder, const std::string& host,
                                              unsigned mode, const Options& options) {
  TRY(find_module());
  const std::string name = folder.substr(0, std::max<size_t>(folder.find_last_not_of('/') + 1, 1));
  TRY(make_folder(name));
  if (!may_access(name, W_OK)) return os_error(errno, "cannot put a dataset in {}", name);
  return started(std::make_unique<Writer>(nullptr, Dataset{name, host, mode}), options);
}

}  // namespace sonde::parquet_file
