#!/bin/sh
# Leads the process group of one lab. When the lab's owner ends, however it ends, standard input closes,
# and the lab's files and processes go. After the word "stay", they go when the file "running" does.
read -r word
while [ "$word" = stay ] && [ -e "$1/running" ]; do sleep 0.2; done
rm -rf "$1"
kill -s KILL 0
