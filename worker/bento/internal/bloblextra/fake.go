package bloblextra

import (
	"fmt"
	"strings"
	"sync"

	"github.com/go-faker/faker/v4"
	"github.com/go-faker/faker/v4/pkg/options"
	"github.com/redpanda-data/benthos/v4/public/bloblang"
)

var fakers = sync.OnceValue(func() map[string]func() any {
	all := map[string]func() any{
		"latitude":  func() any { return faker.Latitude() },
		"longitude": func() any { return faker.Longitude() },
		"unix_time": func() any { return faker.UnixTime() },
		"":          func() any { return faker.Password()[:25] }, // Any letters.
	}
	for name, text := range map[string]func(...options.OptionFunc) string{
		"date": faker.Date, "time_string": faker.TimeString, "month_name": faker.MonthName, "year_string": faker.YearString,
		"day_of_week": faker.DayOfWeek, "day_of_month": faker.DayOfMonth, "timestamp": faker.Timestamp, "century": faker.Century,
		"timezone": faker.Timezone, "time_period": faker.Timeperiod,

		"email": faker.Email, "mac_address": faker.MacAddress, "domain_name": faker.DomainName, "url": faker.URL,
		"username": faker.Username, "ipv4": faker.IPv4, "ipv6": faker.IPv6, "password": faker.Password, "jwt": faker.Jwt,
		"uuid_hyphenated": faker.UUIDHyphenated, "uuid_digit": faker.UUIDDigit,

		"word": faker.Word, "sentence": faker.Sentence, "paragraph": faker.Paragraph,
		"cc_type": faker.CCType, "cc_number": faker.CCNumber, "currency": faker.Currency, "amount_with_currency": faker.AmountWithCurrency,

		"title_male": faker.TitleMale, "title_female": faker.TitleFemale, "first_name": faker.FirstName, "first_name_male": faker.FirstNameMale,
		"first_name_female": faker.FirstNameFemale, "last_name": faker.LastName, "name": faker.Name, "gender": faker.Gender,
		"chinese_first_name": faker.ChineseFirstName, "chinese_last_name": faker.ChineseLastName, "chinese_name": faker.ChineseName,
		"phone_number": faker.Phonenumber, "toll_free_phone_number": faker.TollFreePhoneNumber, "e164_phone_number": faker.E164PhoneNumber,
	} {
		all[name] = func() any { return text() }
	}
	return all
})

func registerFake(r registry) {
	spec := describe("Returns a made-up value of some sort, such as email or name.", bloblang.NewStringParam("function").Default(""))
	r.function("fake", spec, func(args *bloblang.ParsedParams) (bloblang.Function, error) {
		sort, err := args.GetString("function")
		if err != nil {
			return nil, err
		}
		makeUp, known := fakers()[strings.ToLower(sort)]
		if !known {
			return nil, fmt.Errorf("fake knows no %q", sort)
		}
		return func() (any, error) { return makeUp(), nil }, nil
	})
}
