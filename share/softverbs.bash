# Bash completion for softverbs. Commands and options come from --help, so they are never out of date.

_softverbs_offer() {
	mapfile -t COMPREPLY < <(compgen "${@:2}" -- "$1")
}

_softverbs() {
	local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} i

	if ((COMP_CWORD == 1)); then
		_softverbs_offer "$word" -W "--help --version $("$1" --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p')"
		return
	fi
	for ((i = 2; i < COMP_CWORD; i++)); do
		[[ ${COMP_WORDS[i]} == -- ]] || continue
		if declare -F _command_offset >/dev/null; then
			_command_offset $((i + 1))
		elif ((COMP_CWORD == i + 1)); then
			_softverbs_offer "$word" -c
		fi
		return
	done
	# Bash splits --option=value into three words.
	if [[ $word == = ]]; then
		word=
	elif [[ $previous == = ]]; then
		previous=${COMP_WORDS[COMP_CWORD - 2]}
	elif [[ $previous == --roce ]]; then
		previous=
	fi
	case $previous in
	--roce) _softverbs_offer "$word" -W "$(ls /sys/class/net)" ;;
	--profile) _softverbs_offer "$word" -f -W 'e810 mlx4 mlx5 pvrdma rxe' ;;
	--fabric) _softverbs_offer "$word" -d ;;
	--log | --pcap | --suppress) _softverbs_offer "$word" -f ;;
	--devices | --fault | --pid | --seed) COMPREPLY=() ;;
	*) _softverbs_offer "$word" -W "$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -o -- '--[a-z][a-z0-9-]*' | sort -u)" ;;
	esac
}

complete -o default -F _softverbs softverbs
