#!/bin/sh
# Prints the licences of all that the renderer links, to be shipped with it. Run it in the folder `renderer`.
# It fails for a module without a licence, and for one with a copyleft licence that NOTICE does not name.
set -eu

cat NOTICE
modules=$(go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' .)
echo "$modules" | sort -u | while read -r module version folder; do
  licences=$(find "$folder" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +)
  if [ -z "$licences" ]; then
    echo "notices.sh: $module has no licence" >&2 && exit 1
  fi
  if echo "$licences" | grep -Eiq '(General|Mozilla|Eclipse|Side) Public License' && ! grep -Fq "$module" NOTICE; then
    echo "notices.sh: $module has a copyleft licence, and renderer/NOTICE does not name it" >&2 && exit 1
  fi
  printf '\n==== %s %s ====\n\n%s\n' "$module" "$version" "$licences"
done
