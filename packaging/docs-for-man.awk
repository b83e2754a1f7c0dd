# Readies a page of docs/ for a narrow terminal: a table becomes a list of definitions, a link names a man page,
# and a picture is left out. `commands` and `topics` list the pages of sections 1 and 7, between blanks.

function with_references(text,    out, link, label, page, section) {
    while (match(text, /\[[^][]+\]\([a-z.#][^() ]*\)/)) {
        link = substr(text, RSTART, RLENGTH)
        out = out substr(text, 1, RSTART - 1)
        text = substr(text, RSTART + RLENGTH)
        label = substr(link, 2, index(link, "](") - 2)
        page = substr(link, index(link, "](") + 2)
        sub(/\.md.*/, "", page)
        section = index(commands, " " page " ") ? 1 : index(topics, " " page " ") ? 7 : 0
        if (section == 0) out = out label
        else if (label == page ".md") out = out "**sonde-" page "**(" section ")"
        else out = out label " (see **sonde-" page "**(" section "))"
    }
    return out text
}

function split_row(row, cells,    count, i) {
    gsub(/\\\|/, SUBSEP, row)
    count = split(substr(row, 2), cells, "|") - 1
    for (i = 1; i <= count; i++) {
        gsub(SUBSEP, "|", cells[i])
        gsub(/^ +| +$/, "", cells[i])
    }
    return count
}

NR == 1 { next }

/^```/ { in_code = !in_code }

in_code { print; next }

/^!\[/ { next }

{ $0 = with_references($0) }

!/^\|/ { columns = 0; print; next }

columns == 0 { columns = split_row($0, titles); next }

/^\|[-:|]+$/ { next }

{
    split_row($0, cells)
    definition = ""
    for (i = 2; i <= columns; i++) {
        if (cells[i] != "")
            definition = definition (definition == "" ? "" : "  \n") (columns > 2 ? "*" titles[i] ":* " : "") cells[i]
    }
    print cells[1] (definition == "" ? "" : "\n: " definition) "\n"
}
