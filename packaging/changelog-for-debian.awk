# Turns the first release in CHANGELOG.md into the body of an entry in a Debian changelog. Each heading becomes an
# item, with the points of its list beneath it. Paragraphs and tables are left to the release notes.

function without_links(text,    link) {
    while (match(text, /\[[^][]+\]\([^() ]+\)/)) {
        link = substr(text, RSTART, RLENGTH)
        text = substr(text, 1, RSTART - 1) substr(link, 2, index(link, "](") - 2) substr(text, RSTART + RLENGTH)
    }
    return text
}

# Prints the pending item after its mark, in lines of at most 80 columns.
function flush(    words, count, line, i) {
    count = split(without_links(item), words, " ")
    line = mark
    for (i = 1; i <= count; i++) {
        if (length(line " " words[i]) > 80) {
            print line
            line = sprintf("%" length(mark) "s", "")
        }
        line = line " " words[i]
    }
    if (count > 0) print line
    item = ""
}

/^## / && ++releases > 1 { exit }

/^  / && item != "" { item = item $0; next }

{ flush() }

/^### / { mark = "  *"; item = substr($0, 5) }

/^- / { mark = "    -"; item = substr($0, 3) }

END { flush() }
