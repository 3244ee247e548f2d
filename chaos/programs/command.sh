# A plain command with one thread: sh command.sh MARK MASKS POISON IDS
mark=$1 masks=$2 poison=$3 ids=$4
while IFS= read -r line; do
	id=${line#*'"id":"'}
	case ",$ids," in *",${id%%'"'*},"*)
		case $poison in
		fail) echo poison >&2; continue ;;
		crash) kill -KILL $$ ;;
		stray) echo debug ;;
		silent) continue ;;
		esac
	esac
	# Replies that come apart keep the count right after a stray line, so that a shift can last.
	[ "$poison" = stray ] && sleep 0.01
	if [ "$masks" = true ]; then
		line=${line%%'"secret":'*}'"secret":"****","trail"'${line#*'"trail"'}
	fi
	printf '%s.%s"}\n' "${line%'"}'}" "$mark"
done
