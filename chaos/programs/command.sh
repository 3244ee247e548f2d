# A plain command with one thread: sh command.sh MARK MASKS POISON IDS
mark=$1 masks=$2 poison=$3 ids=$4
while IFS= read -r line; do
	id=${line#*'"id":"'}
	case ",$ids," in *",${id%%'"'*},"*)
		case $poison in
		fail) echo poison >&2; continue ;;
		crash) kill -KILL $$ ;;
		stray) echo debug; sleep 0.02 ;;
		silent) continue ;;
		esac
	esac
	if [ "$masks" = true ]; then
		line=${line%%'"secret":'*}'"secret":"****","trail"'${line#*'"trail"'}
	fi
	printf '%s.%s"}\n' "${line%'"}'}" "$mark"
done
